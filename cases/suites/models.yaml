description: >
  The attention of real models. Head dims, group sizes, masks and scales are the models' own; heads,
  lengths and windows are cut down, keeping the way that the lengths fall across tile edges.
groups:
  - name: wan-self
    catches: a ragged last tile with no mask; 75,600 and 32,760 tokens leave 80 and 120 past 128
    matrix:
      sq: [1104, 1016]
      fill: [normal, lowrank]
      rest: "dtype=bf16,hq=2,d=128,layout=bshd"

  - name: wan-cross
    catches: many queries on 512 text tokens, or on 257 image tokens padded to 384
    matrix:
      keys: ["skv=512", "skv=257", "skv=384,kvlens=257"]
      rest: "dtype=bf16,hq=2,sq=1104,d=128,layout=bshd"

  - name: deepseek-mla
    catches: d that differs from dv, in training (192/128) and absorbed decoding (576/512)
    cases:
      - dtype=bf16,hq=4,sq=513,d=192,dv=128,causal=1
      - dtype=bf16,hq=2,sq=300,d=192,dv=128,causal=1,qlens=300:77,kvlens=300:77,batching=packed
      - dtype=bf16,hq=16,hkv=1,sq=1,skv=2049,d=576,dv=512,kvlens=2049:700,page=64,grad=0
      - dtype=bf16,hq=16,hkv=1,sq=2,skv=1025,d=576,dv=512,causal=1,align=br,grad=0

  - name: llama-gqa
    catches: groups of four and eight query heads; Llama 4's chunks
    cases:
      - dtype=bf16,hq=8,hkv=2,sq=513,d=128,causal=1,layout=qkv
      - dtype=fp16,hq=8,hkv=1,sq=385,d=128,causal=1,fill=lowrank
      - dtype=bf16,hq=5,hkv=1,sq=600,d=128,causal=1,chunk=256
      - dtype=bf16,hq=8,hkv=2,sq=1,skv=4097,d=128,kvlens=4097:31,page=16,grad=0
      - dtype=e4m3,hq=8,hkv=2,sq=513,d=128,causal=1,descale=head

  - name: mistral-window
    catches: a causal window that is shorter than the sequence
    cases:
      - dtype=bf16,hq=4,hkv=1,sq=1025,d=128,causal=1,window=255:0
      - dtype=bf16,hq=4,hkv=1,sq=1,skv=5000,d=128,causal=1,align=br,window=4095:0,grad=0,fill=probe

  - name: gemma-softcap
    catches: a cap of 50 at d = 256, in local and global layers
    matrix:
      window: ["255:0", none]
      setting: ["fill=lowrank", "scale=1"]
      rest: "dtype=bf16,hq=2,hkv=1,sq=600,d=256,causal=1,softcap=50"

  - name: gpt-oss-sinks
    catches: sinks with a window of 128, and without
    matrix:
      window: ["127:0", none]
      shape: ["sq=400", "sq=1,skv=1500,align=br,grad=0"]
      rest: "dtype=bf16,hq=8,hkv=1,d=64,causal=1,sinks=1"

  - name: t5
    catches: a scale of 1 with a relative bias, in the encoder and decoder; padded cross-attention
    matrix:
      dtype: [bf16, fp32]
      setting: ["sq=200,bias=1hqk", "sq=114,bias=1hqk,causal=1",
                "sq=114,skv=200,bias=b11k,biasfill=lowest"]
      rest: "b=2,hq=4,d=64,scale=1"

  - name: chronos-2
    catches: a scale of 1 with an additive mask, across time and across a group's series
    matrix:
      dtype: [bf16, fp32]
      setting: ["b=3,sq=132,bias=b11k", "b=8,sq=12,bias=b1qk"]
      rest: "hq=4,d=64,scale=1,biasfill=lowest"

  - name: transformer-engine
    catches: the shapes of its JAX tests at a quarter of their lengths, with its (skv/10, 0) window
    matrix:
      shape:
        - hq=2,sq=512,d=64,window=51:0
        - hq=2,sq=128,skv=256,d=64,window=25:0
        - hq=2,sq=512,skv=256,d=64,dv=32,window=25:0
        - hq=2,hkv=1,sq=512,d=64,window=51:0
        - hq=2,hkv=1,sq=256,skv=512,d=128,dv=64,window=51:0
        - hq=4,sq=128,d=64,dv=32,window=12:0
      dtype: [bf16, fp16]
      rest: "b=2,causal=1,layout=bshd"

  - name: transformer-engine-benchmark
    catches: the options that its benchmark crosses, and whose values it does not check
    matrix:
      dtype: [bf16, fp16]
      causal: [0, 1]
      padding: ["b=2", "qlens=256:141,kvlens=256:141", "qlens=256:141,kvlens=256:141,batching=gaps"]
      layout: [bshd, kv, qkv]
      rest: "hq=2,sq=256,d=64"
    rotate:
      extra: ["dropout=none", "window=25:0", "dropout=0.1", "bias=1hqk",
              "window=25:0,dropout=0.1,bias=1hqk"]
