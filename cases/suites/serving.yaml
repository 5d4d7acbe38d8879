description: >
  Attention as it is served: quantized caches, absorbed MLA, shared pages, sparse keys, merges,
  appends and replayed graphs. Head dims, group sizes and formats are those of real models and engines;
  heads and lengths are cut down. Padding is finite, as in an engine's cache, except in the group
  unused-slots and in one merge.
define:
  steps: &steps
    - "sq=1,skv=1100,kvlens=1100:301:17,page=16,pad=finite"
    - "sq=70,skv=333,causal=1,align=br,qlens=70:1:9,kvlens=200:333:9,batching=packed,page=16,pad=finite"
    - "sq=4,skv=600,causal=1,align=br,window=127:0"
groups:
  - name: fp8-cache
    catches: a scale that is lost, swapped or applied twice, with Llama's heads in vLLM's formats
    matrix:
      cache:
        - kvdtype=e4m3
        - kvdtype=e4m3,descale=tensor
        - kvdtype=e4m3,descale=head
        - kvdtype=e5m2,descale=tensor
        - kvdtype=e4m3fnuz,descale=tensor
        - kvdtype=e4m3,kvscale=token
      step: *steps
      heads: "hq=8,hkv=2,d=128"
    rotate:
      dtype: [bf16, fp16]

  - name: draft-steps
    catches: a causal mask that is wrong for a few queries on a paged fp8 cache
    matrix:
      cache: ["kvdtype=e4m3,descale=head", "kvdtype=e5m2", "kvdtype=e5m2fnuz,descale=tensor"]
      rest: "dtype=bf16,hq=8,hkv=2,sq=4,skv=600,d=128,causal=1,align=br,kvlens=600:5,page=16,pad=finite"

  - name: integer-cache
    catches: a scale or a zero point of the wrong token, as in vLLM, ONNX Runtime and OpenVINO
    matrix:
      cache:
        - kvdtype=int8
        - kvdtype=int8,descale=tensor
        - kvdtype=int4,descale=tensor
        - kvdtype=uint8
        - kvdtype=uint8,descale=head
        - kvdtype=uint4,kvscale=block
      step: *steps
      heads: "hq=14,hkv=2,d=64"
    rotate:
      dtype: [bf16, fp16, fp16, fp32, bf16]

  - name: ggml-cache
    catches: blocks of 32 channels, and a K and V in different formats, as llama.cpp has them
    matrix:
      cache: [kvdtype=int8, kvdtype=int4, "kvdtype=int8,vdtype=int4", "kvdtype=int8,vdtype=fp16"]
      step: ["sq=1,skv=1100", "sq=70,skv=333,causal=1,align=br"]
      rest: "dtype=fp32,hq=8,hkv=2,d=128,kvscale=block,scaledtype=fp16"

  - name: half-cache
    catches: a cache of 16 bits under an fp32 Q, as most engines on a CPU have
    matrix:
      kvdtype: [fp16, bf16]
      step: *steps
      rest: "dtype=fp32,hq=8,hkv=2,d=64"

  - name: microscaled-cache
    catches: NVFP4's two scales, and the powers of two of MXFP8 and MXFP4
    matrix:
      cache:
        - kvdtype=e2m1,descale=tensor,kvblock=16,scaledtype=e4m3
        - kvdtype=e2m1,scaledtype=e8m0
        - kvdtype=e4m3,scaledtype=e8m0
      step: *steps
      rest: "hq=8,hkv=1,d=128,kvscale=block"
    rotate:
      dtype: [bf16, e4m3]

  - name: cache-features
    catches: a scale that comes after the softcap or a bias, or that reaches a sink
    matrix:
      model:
        - hq=8,hkv=4,d=256,softcap=3,window=255:0
        - hq=16,hkv=2,d=64,sinks=1,window=127:0
        - hq=8,d=64,alibi=1
      cache: ["kvdtype=e4m3,descale=tensor", kvdtype=int8]
      rest: "dtype=bf16,sq=3,skv=700,causal=1,align=br,kvlens=700:65,page=32,pad=finite"

  - name: cache-fills
    catches: a scale that underflows P, and sums that lose precision along a long row
    matrix:
      fill: [uniform, outliers, negative, longtail, lowrank, probe, repeated]
      cache: ["dtype=bf16,kvdtype=e4m3,descale=tensor", "dtype=fp16,kvdtype=int8"]
      rest: "hq=4,hkv=1,sq=5,skv=2049,d=64,page=16,pad=finite"

  - name: unused-slots
    catches: the scale of a slot that no key has, which may be NaN
    matrix:
      cache: [kvdtype=int8, "kvdtype=e4m3,descale=tensor"]
      rest: "dtype=bf16,hq=8,hkv=2,sq=1,skv=300,d=128,kvlens=300:17,page=16"

  - name: fp8-output
    catches: O's scale applied the wrong way, or a conversion that truncates
    matrix:
      formats:
        - dtype=bf16,odtype=e4m3
        - dtype=bf16,kvdtype=e4m3,descale=tensor,odtype=e4m3
        - dtype=e4m3,descale=tensor,odtype=e4m3
      step: *steps
      heads: "hq=8,hkv=2,d=128"

  - name: absorbed-mla
    catches: a V that is not the first 512 channels of K, and RoPE channels that are left out
    matrix:
      cache:
        - kvdtype=bf16
        - kvdtype=e4m3,descale=tensor
        - kvdtype=e4m3,kvscale=block,kvblock=64,scaledtype=e8m0
      step:
        - "hq=16,sq=1,skv=1100,kvlens=1100:65,page=64,pad=finite"
        - "hq=32,sq=2,skv=300,causal=1,align=br,page=64,pad=finite"
      rest: "dtype=bf16,hkv=1,d=576,dv=512,vfromk=1,scale=0.0722"

  - name: shared-prefix
    catches: a cascade that drops or repeats keys where the prefix ends, or ignores a mask in it
    matrix:
      step:
        - "sq=1,skv=700,kvlens=700:513:512:600,prefix=512"
        - "sq=1,skv=700,causal=1,align=br,window=255:0,kvlens=700:530:512,prefix=512"
        - "sq=40,skv=200,causal=1,align=br,qlens=40:1:33,kvlens=200:129:140,prefix=128,batching=packed"
        - "b=2,sq=1,skv=300,prefix=100,fill=probe"
      cache: [kvdtype=bf16, "kvdtype=e4m3,descale=tensor"]
      rest: "dtype=bf16,hq=8,hkv=2,d=128,page=16,pad=finite"

  - name: top-k
    catches: an entry of -1 that is read as a key or ends its list, as in DeepSeek's sparse attention
    matrix:
      step:
        - "sq=1,skv=3000,kvlens=3000:700:90,topk=256,page=64,pad=finite"
        - "sq=2,skv=1000,causal=1,align=br,topk=128,page=64,pad=finite,kvdtype=e4m3,descale=tensor"
        - "sq=20,skv=300,causal=1,align=br,topk=128,sinks=1"
      rest: "dtype=bf16,hq=16,hkv=1,d=576,dv=512,vfromk=1"

  - name: block-lists
    catches: a list of the wrong head, an empty list, or a last block that is not whole, in NSA and VSA
    cases:
      - dtype=bf16,hq=32,hkv=2,sq=1,skv=3000,d=128,kvlens=3000:200,blocks=16,page=64,pad=finite
      - dtype=bf16,hq=16,hkv=1,sq=300,d=128,causal=1,blocks=3,blockq=1,maskfill=nonempty
      - dtype=bf16,hq=2,sq=600,d=128,blocks=4
      - dtype=fp16,hq=2,sq=700,d=64,causal=1,blocks=8,blockk=128,maskfill=nonempty,fill=probe

  - name: draft-trees
    catches: a draft token that sees its siblings, or loses an ancestor past the 32nd token
    matrix:
      step: ["sq=7,skv=700,kvlens=700:30", "sq=64,skv=300,qlens=64:33,kvlens=300:33,batching=packed"]
      cache: [kvdtype=bf16, "kvdtype=e4m3,descale=tensor"]
      rest: "dtype=bf16,hq=8,hkv=2,d=128,causal=1,align=br,tree=1,page=16,pad=finite,grad=0"

  - name: image-spans
    catches: a span that is cut at a tile's edge, at its own end or by the window, in Gemma 3
    matrix:
      step:
        - "sq=400,spans=2"
        - "sq=400,spans=1,window=63:0,fill=probe"
        - "sq=150,skv=400,align=br,kvlens=400:150,spans=2,page=16,pad=finite,grad=0"
      rest: "dtype=bf16,hq=4,hkv=2,d=256,causal=1"

  - name: merges
    catches: a merge that overflows, takes the wrong base, or gives NaN for empty parts
    cases:
      - dtype=bf16,merge=1,b=67,hq=8,d=128,maskfill=nonempty,pad=zero
      - dtype=fp16,merge=1,b=1,hq=32,d=512,maskfill=nonempty,pad=zero
      - dtype=fp32,odtype=bf16,merge=1,b=300,hq=3,d=96,maskfill=nonempty,pad=zero,fill=offset
      - dtype=fp16,merge=1,b=9,hq=2,d=59,maskfill=nonempty,pad=zero
      - dtype=fp32,merge=1,b=33,hq=4,d=64,pad=zero
      - dtype=bf16,merge=1,b=33,hq=4,d=64,maskfill=nonempty

  - name: lse-gradients
    catches: a gradient through LSE that is dropped, or has the wrong sign or base
    cases:
      - dtype=bf16,hq=4,hkv=2,sq=200,d=128,causal=1,dlse=1
      - dtype=fp16,hq=2,sq=130,skv=300,d=64,qlens=130:17,kvlens=300:90,batching=packed,pad=finite,dlse=1
      - dtype=bf16,hq=8,hkv=1,sq=150,d=64,causal=1,window=127:0,sinks=1,dlse=1

  - name: appends
    catches: a new token in the wrong slot or page, or one that never reaches the cache
    matrix:
      step:
        - "sq=1,skv=700,kvlens=700:33:1,page=16"
        - "sq=40,skv=300,qlens=40:1:5,kvlens=300:64:18,batching=packed,page=16"
        - "sq=4,skv=300,kvlens=200:4"
      cache: [kvdtype=bf16, "kvdtype=e4m3,descale=tensor", "kvdtype=int8,descale=tensor"]
      rest: "dtype=bf16,hq=8,hkv=2,d=128,causal=1,align=br,append=1,pad=finite"

  - name: graph-replay
    catches: a length, a page or a scale that was read on the host when the graph was captured
    matrix:
      step: ["sq=1,skv=3000,kvlens=3000:200:17", "sq=3,skv=600,kvlens=600:40,append=1"]
      cache: [kvdtype=bf16, "kvdtype=e4m3,descale=tensor"]
      rest: "dtype=bf16,hq=8,hkv=2,d=128,causal=1,align=br,page=16,pad=finite,changed=replay"

  - name: with-features
    catches: a variant's own code path, which leaves out the softcap, the sinks, ALiBi or the window
    matrix:
      variant:
        - "sq=2,page=16,prefix=192"
        - "sq=2,page=16,topk=128"
        - "sq=130,blocks=3,maskfill=nonempty"
        - "sq=130,spans=2"
        - "sq=2,page=16,append=1"
        - "sq=2,page=16,changed=replay"
        - "sq=130,dlse=1"
      feature: [softcap=2, sinks=1, alibi=1, "window=127:0"]
      rest: "dtype=bf16,hq=4,hkv=2,skv=333,d=64,causal=1,align=br,kvlens=333:200,pad=finite"

  - name: limits
    catches: a conversion that does not saturate, an index or a tree in too few bits, and a ragged last tile
    matrix:
      variant:
        - "sq=40,skv=300,append=1,kvdtype=e4m3,vexp=8"
        - "sq=40,skv=300,append=1,kvdtype=e4m3,descale=tensor,fill=rising"
        - "sq=40,skv=300,append=1,kvdtype=int8,descale=tensor,fill=rising"
        - "sq=40,skv=300,append=1,qlens=40:0"
        - "sq=300,odtype=e4m3,window=0:0,fill=outliers"
        - "sq=1,skv=500,topk=100"
        - "sq=1,skv=66000,topk=2048,hkv=1"
        - "sq=100,skv=300,tree=1"
      rest: "dtype=bf16,hq=8,d=64,causal=1,align=br,page=16,pad=finite,grad=0"

  - name: decode-context
    catches: a rank with no keys, shares that are uneven, or a mask or a sink that each rank applies alone
    matrix:
      step:
        - "hq=8,hkv=2,d=128,sq=1,skv=1101,kvlens=1101:66:1,dcp=2"
        - "hq=8,hkv=1,d=64,sq=1,skv=400,kvlens=400:9,window=127:0,sinks=1,dcp=2,stripe=16"
        - "hq=8,hkv=2,d=128,sq=4,skv=300,kvlens=300:4,kvdtype=e4m3,descale=tensor,dcp=4"
        - "hq=16,hkv=1,d=576,dv=512,vfromk=1,sq=1,skv=700,kvlens=700:2,dcp=4"
      rest: "dtype=bf16,causal=1,align=br,page=16,pad=finite"

  - name: cpu-engines
    catches: the same mistakes in engines for CPUs, which take fp32 or fp16, and pages of 32 or none
    matrix:
      variant:
        - "page=32,prefix=64"
        - "page=32,tree=1"
        - "page=32,spans=1"
        - "page=32,kvdtype=fp16"
        - "page=32,kvdtype=e4m3,descale=tensor"
        - "append=1"
        - "append=1,kvdtype=int8,descale=tensor"
        - "kvdtype=int4,descale=tensor"
      step: ["sq=1,skv=700,kvlens=700:97", "sq=20,skv=300,qlens=20:3,kvlens=300:90"]
      rest: "dtype=fp32,hq=8,hkv=2,d=64,causal=1,align=br,pad=finite,grad=0"
