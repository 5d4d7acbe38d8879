# Frozen: packages are verified against this file's SHA-256. A change is a new version.
#
# A case is a template, completed by the keys of one option of each choice. The words before a
# template's keys are options, or kinds of option, and it applies only where all of them are taken.
# Only the extensions named after them have a scale that is not positive, a row with no keys, or
# anything but zeros in padding.
#
# A case fails if all zeros would pass it, so each must tell O from zeros under the widest budget:
# - With fill=probe, O is zero if every query sees a multiple of 2 * dv keys, so no template comes to
#   that. Otherwise O is 1 / keys, which fp8 loses for one query, and fp16 for thousands of keys.
# - Decoding with fill=negative needs 64 rows if the kernel is `prescaled`.
name: inference-2
accuracy: prescaled
partials: 16
habits: flush16,tf32,short-sum,deferred,3xtf32,approx-tanh,sinks16,dropout16,gqa16
choices:
  - name: dtype
    options:
      - {name: bf16, keys: "dtype=bf16", kinds: wide 16-bit 8-bit-exponent}
      - {name: fp16, keys: "dtype=fp16", kinds: wide 16-bit}
      - {name: fp32, keys: "dtype=fp32", kinds: wide 8-bit-exponent}
      - {name: e4m3, keys: "dtype=e4m3", kinds: fp8}
      - {name: e5m2, keys: "dtype=e5m2", kinds: fp8}
      - {name: e4m3fnuz, keys: "dtype=e4m3fnuz", kinds: fp8}
      - {name: e5m2fnuz, keys: "dtype=e5m2fnuz", kinds: fp8}
  - name: phase
    options:
      - {name: prefill, keys: "grad=0"}
      - {name: decode, keys: "sq=1,align=br,grad=0"}
  - name: masking
    options:
      - {name: causal, keys: "causal=1"}
      - {name: non-causal}
  - name: head
    options:
      - {name: d64, keys: "d=64", kinds: blocks-of-32 equal-dims}
      - {name: d128, keys: "d=128", kinds: blocks-of-32 equal-dims}
      - {name: d32, keys: "d=32", kinds: blocks-of-32 equal-dims}
      - {name: d72, keys: "d=72", kinds: equal-dims}
      - {name: d80, keys: "d=80", kinds: equal-dims}
      - {name: d96, keys: "d=96", kinds: blocks-of-32 equal-dims}
      - {name: d112, keys: "d=112", kinds: equal-dims}
      - {name: d160, keys: "d=160", kinds: blocks-of-32 equal-dims}
      - {name: d192, keys: "d=192", kinds: blocks-of-32 equal-dims}
      - {name: d256, keys: "d=256", kinds: blocks-of-32 equal-dims}
      - {name: d512, keys: "d=512", kinds: blocks-of-32 equal-dims}
      - {name: d192-v128, keys: "d=192,dv=128", kinds: blocks-of-32}
      - {name: d576-v512, keys: "d=576,dv=512", kinds: blocks-of-32}
  - name: storage
    options:
      - {name: dense}
      - {name: page-16, keys: "page=16,pad=zero", kinds: paged ragged padding, by_files: unseen}
      - {name: page-32, keys: "page=32,pad=zero", kinds: paged ragged padding, by_files: unseen}
      - {name: page-64, keys: "page=64,pad=zero", kinds: paged ragged padding, by_files: unseen}
      - {name: page-128, keys: "page=128,pad=zero", kinds: paged ragged padding, by_files: unseen}
      - {name: page-256, keys: "page=256,pad=zero", kinds: paged ragged padding, by_files: unseen}
      - {name: page-1, keys: "page=1,pad=zero", kinds: paged ragged padding, by_files: unseen}
  - name: batching
    options:
      - {name: padded, kinds: padding}
      - {name: packed, keys: "batching=packed,pad=zero", kinds: ragged, by_files: unseen}
  - name: length
    options:
      - {name: any-length}
      - {name: multiples-of-128}
claims:
  - name: base
    description: the chosen options, with batches, hard inputs and over 8,192 keys
    tensors: o
    cases:
      - prefill b=2,hq=3,sq=128
      - prefill causal hq=2,sq=384,fill=probe
      - prefill non-causal hq=2,sq=384,fill=outliers
      - prefill hq=2,sq=128,scale=0.3
      - prefill hq=2,sq=256,fill=overflow
      - prefill sq=512,fill=rising
      - prefill sq=512,scale=0.75,fill=rising
      - prefill hq=2,sq=256,fill=offset
      - prefill sq=1024,fill=uniform
      - prefill sq=512,fill=dominant
      - prefill sq=512,fill=halves
      - prefill hq=2,sq=128,fill=negative
      - prefill b=5,hq=32,sq=128,rows=16
      - prefill causal sq=8320,fill=probe,rows=64
      - prefill non-causal multiples-of-128 sq=8320,fill=outliers,rows=64
      - prefill 8-bit-exponent non-causal any-length sq=33,skv=8209,fill=probe
      - prefill non-causal any-length sq=33,skv=8209,seed=2
      - prefill non-causal any-length sq=33,skv=8209,fill=uniform
      - prefill non-causal any-length b=2,hq=2,sq=131,skv=67
      - prefill any-length b=2,hq=2,sq=1
      - prefill any-length b=2,hq=2,sq=17
      - prefill any-length hq=2,sq=67,fill=negative
      - prefill any-length hq=2,sq=257,fill=probe
      - prefill any-length b=2,hq=2,sq=203,fill=outliers
      - prefill ragged hq=2,sq=256,qlens=128:256:128,kvlens=128:256:128
      - prefill ragged any-length hq=2,sq=131,qlens=70:1:131:33,kvlens=70:1:131:33,fill=probe
      - decode b=2,hq=3,skv=128
      - decode b=2,hq=4,skv=384,fill=outliers
      - decode b=2,hq=4,skv=128,scale=0.3
      - decode b=2,hq=8,skv=256,fill=overflow
      - decode b=2,hq=4,skv=512,fill=rising
      - decode b=2,hq=4,skv=512,scale=0.75,fill=rising
      - decode b=2,hq=4,skv=256,fill=offset
      - decode b=2,hq=4,skv=1024,fill=uniform
      - decode b=2,hq=4,skv=512,fill=dominant
      - decode wide b=2,hq=4,skv=512,fill=halves
      - decode b=4,hq=16,skv=128,fill=negative
      - decode b=5,hq=32,skv=128
      - decode b=2,hq=2,skv=8320,fill=outliers
      - decode hq=2,skv=8320,fill=uniform
      - decode any-length b=2,hq=2,skv=1
      - decode any-length b=2,hq=4,skv=17
      - decode any-length b=4,hq=16,skv=67,fill=negative
      - decode wide any-length b=2,hq=4,skv=257,fill=probe
      - decode fp8 any-length b=2,hq=4,skv=257,seed=2
      - decode 8-bit-exponent any-length b=2,hq=2,skv=8209,fill=probe
      - decode any-length b=2,hq=2,skv=8209,seed=2
      - decode ragged hq=4,skv=384,kvlens=128:384:256
      - decode wide ragged any-length hq=4,skv=259,kvlens=70:1:259:33:16,fill=probe
      - decode fp8 ragged any-length hq=4,skv=259,kvlens=70:1:259:33:16,seed=2
  - name: lse
    description: LSE is returned
    tensors: o lse
    cases:
      - prefill b=2,hq=2,sq=128,seed=1
      - prefill hq=2,sq=256,fill=overflow,seed=1
      - prefill any-length hq=2,sq=67,fill=negative,seed=1
      - decode b=2,hq=4,skv=1024,seed=1
      - decode b=2,hq=8,skv=256,fill=overflow,seed=1
      - decode any-length b=4,hq=16,skv=67,fill=negative,seed=1
  - name: gqa
    description: groups of 2 to 64 query heads on one KV head
    tensors: o
    cases:
      - prefill b=2,hq=4,hkv=2,sq=128
      - prefill causal hq=16,hkv=2,sq=128,fill=probe
      - prefill non-causal hq=16,hkv=2,sq=128,fill=outliers
      - prefill hq=64,hkv=1,sq=128,rows=16
      - prefill any-length b=2,hq=6,hkv=2,sq=67
      - prefill any-length hq=7,hkv=1,sq=131,fill=offset
      - decode b=2,hq=4,hkv=2,skv=128
      - decode b=2,hq=8,hkv=2,skv=256,fill=outliers
      - decode b=2,hq=32,hkv=2,skv=128
      - decode b=2,hq=64,hkv=1,skv=256
      - decode b=2,hq=8,hkv=1,skv=8320
      - decode any-length b=2,hq=6,hkv=2,skv=67
      - decode any-length b=3,hq=7,hkv=1,skv=131,fill=offset
  - name: diagonal
    description: causal masks at the bottom right, with more keys than queries
    tensors: o
    cases:
      - prefill causal b=2,hq=2,sq=128,skv=384,align=br,fill=probe
      - prefill causal any-length b=2,hq=2,sq=67,skv=193,align=br
      - prefill 8-bit-exponent causal any-length sq=33,skv=8209,align=br,fill=probe
      - prefill causal any-length sq=33,skv=8209,align=br,seed=2
      - prefill causal any-length hq=2,sq=130,skv=131,align=br,fill=negative
  - name: top-left
    description: causal masks at the top left, with more or fewer keys than queries
    tensors: o
    cases:
      - prefill causal b=2,hq=2,sq=128,skv=384,fill=probe
      - prefill causal hq=2,sq=256,skv=128
      - prefill causal any-length hq=2,sq=67,skv=193
      - prefill causal any-length hq=2,sq=129,skv=63,fill=probe
  - name: multi-token
    description: decoding 2 to 16 queries at a time
    tensors: o
    cases:
      - decode b=2,hq=4,sq=2,skv=128,fill=outliers
      - decode b=2,hq=2,sq=16,skv=256
      - decode b=2,sq=4,skv=8320,fill=outliers
      - decode any-length b=4,hq=16,sq=3,skv=67,fill=negative
      - decode any-length b=2,hq=2,sq=8,skv=131,fill=probe
  - name: mixed-batch
    description: prefills and decodes in one batch
    tensors: o
    cases:
      - prefill any-length hq=2,sq=70,skv=259,align=br,qlens=70:1:1:33:4,kvlens=70:259:16:131:65,pad=zero
      - prefill any-length hq=2,sq=130,skv=515,align=br,qlens=1:130:1,kvlens=515:258:1,fill=probe,pad=zero
  - name: lengths
    description: sequences of several lengths in one batch
    tensors: o
    cases:
      - prefill hq=2,sq=384,qlens=384:128:256,kvlens=384:128:256,pad=zero
      - prefill any-length hq=2,sq=131,qlens=100:7:1:131,kvlens=100:7:1:131,fill=negative,pad=zero
      - prefill any-length hq=2,sq=200,qlens=65:200:127,kvlens=65:200:127,fill=probe,pad=zero
      - decode hq=4,skv=512,kvlens=512:128:256,pad=zero
      - decode any-length hq=16,skv=131,kvlens=100:7:1:131,fill=negative,pad=zero
      - decode 8-bit-exponent any-length hq=2,skv=8209,kvlens=65:8209:1027,fill=probe,pad=zero
      - decode any-length hq=2,skv=8209,kvlens=65:8209:1027,seed=2,pad=zero
  - name: gaps
    description: packed sequences with gaps between them
    tensors: o
    by_files: unseen
    cases:
      - prefill packed hq=2,sq=256,qlens=128:256,kvlens=128:256,batching=gaps
      - prefill packed any-length hq=2,sq=131,qlens=100:7:1:131,kvlens=100:7:1:131,fill=probe,batching=gaps
      - decode packed hq=4,skv=256,kvlens=128:256,batching=gaps
      - decode wide packed any-length hq=4,skv=131,kvlens=100:7:1:131,fill=probe,batching=gaps
      - decode fp8 packed any-length hq=4,skv=131,kvlens=100:7:1:131,seed=2,batching=gaps
  - name: window
    description: sliding windows
    tensors: o
    cases:
      - prefill hq=2,sq=384,window=127:0,fill=probe
      - prefill b=2,hq=2,sq=128,window=0:0
      - prefill non-causal hq=2,sq=256,window=3:70,fill=probe
      - prefill any-length sq=300,window=64:0,fill=probe
      - prefill any-length b=2,hq=2,sq=203,window=25:0,fill=negative
      - decode wide b=2,hq=4,skv=384,align=br,window=128:0,fill=probe
      - decode fp8 b=2,hq=4,skv=384,align=br,window=128:0,seed=2
      - decode 8-bit-exponent b=2,hq=2,skv=8320,align=br,window=4096:0,fill=probe
      - decode b=2,hq=2,skv=8320,align=br,window=4096:0,seed=2
      - decode wide any-length b=2,hq=4,skv=300,align=br,window=64:0,fill=probe
      - decode fp8 any-length b=2,hq=4,skv=300,align=br,window=64:0,seed=2
      - decode wide any-length b=4,hq=16,skv=203,align=br,window=25:0,fill=negative
  - name: negative-window
    description: windows that exclude the diagonal
    tensors: o
    cases:
      - prefill hq=2,sq=128,skv=256,align=br,window=40:-8,fill=probe
      - prefill any-length b=2,hq=2,sq=67,skv=193,align=br,window=100:-8
      - prefill non-causal any-length hq=2,sq=67,skv=193,window=-8:40,fill=probe
      - decode wide b=2,hq=4,skv=256,align=br,window=40:-8,fill=probe
      - decode fp8 b=2,hq=4,skv=256,align=br,window=40:-8,seed=2
      - decode any-length b=2,hq=4,skv=193,align=br,window=100:-8
  - name: chunk
    description: chunked masks
    tensors: o
    cases:
      - prefill hq=2,sq=256,chunk=96,fill=probe
      - prefill any-length b=2,hq=2,sq=171,chunk=48
      - decode wide b=2,hq=4,skv=256,align=br,chunk=100,fill=probe
      - decode fp8 b=2,hq=4,skv=256,align=br,chunk=100,seed=2
      - decode any-length b=2,hq=4,skv=171,align=br,chunk=48
  - name: segments
    description: segment ids
    tensors: o
    cases:
      - prefill b=2,hq=2,sq=256,segments=4,fill=probe
      - prefill any-length b=2,hq=2,sq=130,segments=3
  - name: mask
    description: boolean masks
    tensors: o
    cases:
      - prefill b=2,hq=2,sq=128,mask=b1qk,maskfill=nonempty
      - prefill any-length b=2,hq=3,sq=70,mask=bhqk,maskfill=nonempty,fill=probe
      - prefill any-length b=2,hq=2,sq=131,mask=11qk,maskfill=nonempty,fill=negative
      - decode b=2,hq=4,skv=256,mask=b11k,maskfill=nonempty
      - decode wide any-length b=2,hq=3,skv=513,mask=bh1k,maskfill=nonempty,fill=probe
      - decode fp8 any-length b=2,hq=3,skv=513,mask=bh1k,maskfill=nonempty,seed=2
  - name: left-padding
    description: a mask that hides each sequence's first keys
    tensors: o
    cases:
      - prefill b=2,hq=2,sq=128,leftpad=0:5,mask=b11k
      - prefill any-length b=3,hq=2,sq=203,leftpad=130:0:64,mask=b1qk,fill=probe
      - decode b=2,hq=4,skv=256,leftpad=0:5,mask=b11k
      - decode wide any-length b=3,hq=4,skv=203,leftpad=130:0:64,mask=b11k,fill=probe
      - decode fp8 any-length b=3,hq=4,skv=203,leftpad=130:0:64,mask=b11k,seed=2
  - name: bias
    description: a bias after the scale
    tensors: o
    cases:
      - prefill b=2,hq=3,sq=128,bias=1hqk
      - prefill b=2,hq=2,sq=128,bias=b1qk,biasfill=inf,maskfill=nonempty
      - prefill any-length b=2,hq=2,sq=70,bias=bhqk
      - prefill any-length b=2,hq=2,sq=131,bias=b11k,fill=uniform
      - prefill any-length b=2,hq=2,sq=67,bias=b1qk,biasfill=lowest,maskfill=nonempty
      - decode b=2,hq=3,skv=256,bias=1h1k
      - decode b=2,hq=4,skv=128,bias=b11k,biasfill=inf,maskfill=nonempty
      - decode any-length b=2,hq=4,skv=131,bias=bh1k
  - name: prebias
    description: a bias before the scale
    tensors: o
    cases:
      - prefill b=2,hq=3,sq=128,prebias=1hqk
      - prefill any-length b=2,hq=2,sq=90,prebias=b11k,fill=uniform
      - decode b=2,hq=3,skv=256,prebias=1h1k
      - decode any-length b=2,hq=4,skv=131,prebias=b11k,fill=uniform
  - name: softcap
    description: softcap
    tensors: o
    cases:
      - prefill b=2,hq=2,sq=128,softcap=1
      - prefill hq=2,sq=256,softcap=30,fill=overflow
      - prefill any-length hq=2,sq=90,softcap=5,fill=negative
      - decode b=2,hq=4,skv=128,softcap=1
      - decode b=2,hq=8,skv=256,softcap=30,fill=overflow
      - decode any-length b=4,hq=16,skv=90,softcap=5,fill=negative
  - name: alibi
    description: ALiBi
    tensors: o
    cases:
      - prefill b=2,hq=4,sq=256,alibi=1
      - prefill any-length hq=6,sq=67,alibi=1
      - decode b=2,hq=4,skv=256,align=br,alibi=1
      - decode any-length b=2,hq=6,skv=67,align=br,alibi=1
  - name: sinks
    description: attention sinks
    tensors: o
    cases:
      - prefill b=2,hq=4,sq=128,sinks=1
      - prefill any-length hq=3,sq=67,sinks=1,fill=offset
      - decode b=2,hq=4,skv=128,sinks=1
      - decode b=2,hq=2,skv=8320,sinks=1
      - decode any-length b=2,hq=3,skv=17,sinks=1,fill=offset
  - name: descale
    description: fp8 descales, for each tensor or each head
    tensors: o
    cases:
      - prefill fp8 b=2,hq=2,sq=128,descale=tensor
      - prefill fp8 b=2,hq=3,sq=256,descale=head,fill=offset
      - prefill fp8 any-length b=2,hq=2,sq=100,descale=head
      - decode fp8 b=2,hq=4,skv=128,descale=tensor
      - decode fp8 b=2,hq=3,skv=2048,descale=head,fill=longtail
      - decode fp8 any-length b=2,hq=4,skv=100,descale=head
  - name: fp32-output
    description: O in fp32, from 16-bit inputs
    tensors: o
    cases:
      - prefill 16-bit odtype=fp32,b=2,hq=2,sq=128,fill=uniform
      - prefill 16-bit any-length odtype=fp32,hq=2,sq=33,fill=outliers
      - decode 16-bit odtype=fp32,b=2,hq=4,skv=256,fill=uniform
      - decode 16-bit any-length odtype=fp32,b=2,hq=4,skv=33,fill=outliers
  - name: strides
    description: transposed and fused storage
    tensors: o
    by_files: unseen
    cases:
      - prefill b=2,hq=3,sq=128,layout=bshd
      - prefill b=2,hq=3,sq=128,layout=mixed
      - prefill dense b=2,hq=3,sq=128,layout=qkv
      - prefill any-length b=2,hq=3,sq=37,layout=sbhd
      - prefill any-length b=2,hq=3,sq=37,layout=kv
      - decode b=2,hq=3,skv=128,layout=bshd
      - decode b=2,hq=3,skv=128,layout=mixed
      - decode any-length b=2,hq=3,skv=37,layout=sbhd
      - decode any-length b=2,hq=3,skv=37,layout=kv
  - name: range
    description: inputs far above and far below 1
    tensors: o
    cases:
      - prefill wide hq=2,sq=128,qexp=8,kexp=-8
      - prefill wide hq=2,sq=128,qexp=-8,kexp=8
      - prefill wide hq=2,sq=128,vexp=8
      - prefill wide hq=2,sq=128,vexp=-8
      - prefill 8-bit-exponent hq=2,sq=128,qexp=20,kexp=-20,vexp=20
      - prefill 8-bit-exponent hq=2,sq=128,qexp=-20,kexp=20,vexp=-20
      - decode wide b=2,hq=4,skv=256,qexp=8,kexp=-8
      - decode wide b=2,hq=4,skv=256,qexp=-8,kexp=8
      - decode wide b=2,hq=4,skv=256,vexp=8
      - decode wide b=2,hq=4,skv=256,vexp=-8
      - decode 8-bit-exponent b=2,hq=4,skv=256,qexp=20,kexp=-20,vexp=20
      - decode 8-bit-exponent b=2,hq=4,skv=256,qexp=-20,kexp=20,vexp=-20
  - name: nan
    description: a NaN in a live input comes out
    tensors: o
    cases:
      - prefill b=2,hq=2,sq=256,nan=q
      - prefill b=2,hq=2,sq=256,nan=k
      - prefill b=2,hq=2,sq=256,nan=v
      - prefill any-length b=2,hq=2,sq=7,nan=q
      - decode b=2,hq=2,skv=256,nan=q
      - decode b=2,hq=2,skv=256,nan=k
      - decode b=2,hq=2,skv=256,nan=v
      - decode any-length b=2,hq=2,skv=7,nan=q
  - name: nonpositive-scale
    description: a scale that is negative or zero
    tensors: o
    cases:
      - prefill hq=2,sq=256,scale=-0.125
      - prefill hq=2,sq=128,scale=0
      - prefill hq=2,sq=128,scale=-4
      - decode b=2,hq=4,skv=256,scale=-0.125
      - decode b=2,hq=4,skv=128,scale=0
      - decode b=2,hq=4,skv=128,scale=-4
  - name: empty-rows
    description: queries that have no keys
    tensors: o
    cases:
      - prefill causal hq=2,sq=256,skv=128,align=br
      - prefill causal any-length b=2,hq=2,sq=131,skv=60,align=br
      - prefill non-causal hq=2,sq=128,kvlens=128:0:128,pad=zero
      - prefill ragged any-length hq=2,sq=70,skv=131,align=br,qlens=70:0:1:33,kvlens=100:7:0:131
      - decode hq=4,skv=256,kvlens=128:0:256,pad=zero
      - decode any-length hq=4,skv=131,kvlens=0:7:0:131,pad=zero
  - name: nan-padding
    description: NaN or huge values in padding and unused slots
    tensors: o
    by_files: unseen
    cases:
      - prefill padding hq=2,sq=256,qlens=256:128,kvlens=256:128,pad=nan
      - prefill padding any-length hq=2,sq=131,qlens=100:7:1:131,kvlens=100:7:1:131,pad=nan
      - prefill padding any-length hq=2,sq=131,qlens=100:7:1:131,kvlens=100:7:1:131,pad=huge
      - decode padding hq=4,skv=256,kvlens=256:128,pad=nan
      - decode padding any-length hq=4,skv=131,kvlens=100:7:1:131,pad=nan
      - decode padding any-length hq=4,skv=131,kvlens=100:7:1:131,pad=huge
  - name: long
    description: 75,776 keys
    tensors: o
    cases:
      - prefill sq=128,skv=75776,align=br,rows=64
      - prefill 8-bit-exponent sq=128,skv=75776,align=br,fill=uniform,rows=64
      - prefill 8-bit-exponent causal sq=128,skv=75776,align=br,fill=probe,rows=64
      - prefill non-causal sq=128,skv=75776,align=br,fill=outliers,rows=64
      - decode 8-bit-exponent skv=75776
      - decode 8-bit-exponent skv=75776,fill=uniform
      - decode wide skv=75776,fill=outliers
  - name: kv-e4m3
    description: an e4m3 cache with a scale for each tensor
    tensors: o
    cases:
      - prefill wide kvdtype=e4m3,descale=tensor,b=2,hq=2,sq=128
      - prefill wide any-length kvdtype=e4m3,descale=tensor,hq=2,sq=131,fill=offset
      - decode wide kvdtype=e4m3,descale=tensor,b=2,hq=4,skv=384,fill=outliers
      - decode wide kvdtype=e4m3,descale=tensor,hq=2,skv=8320,fill=uniform
      - decode wide any-length kvdtype=e4m3,descale=tensor,b=3,hq=2,skv=67
  - name: kv-e5m2
    description: an e5m2 cache with a scale for each tensor
    tensors: o
    cases:
      - prefill wide kvdtype=e5m2,descale=tensor,b=2,hq=2,sq=128
      - prefill wide any-length kvdtype=e5m2,descale=tensor,hq=2,sq=131,fill=offset
      - decode wide kvdtype=e5m2,descale=tensor,b=2,hq=4,skv=384,fill=outliers
      - decode wide kvdtype=e5m2,descale=tensor,hq=2,skv=8320,fill=uniform
      - decode wide any-length kvdtype=e5m2,descale=tensor,b=3,hq=2,skv=67
  - name: kv-e4m3fnuz
    description: an e4m3fnuz cache with a scale for each tensor
    tensors: o
    cases:
      - prefill wide kvdtype=e4m3fnuz,descale=tensor,b=2,hq=2,sq=128
      - prefill wide any-length kvdtype=e4m3fnuz,descale=tensor,hq=2,sq=131,fill=offset
      - decode wide kvdtype=e4m3fnuz,descale=tensor,b=2,hq=4,skv=384,fill=outliers
      - decode wide kvdtype=e4m3fnuz,descale=tensor,hq=2,skv=8320,fill=uniform
      - decode wide any-length kvdtype=e4m3fnuz,descale=tensor,b=3,hq=2,skv=67
  - name: kv-int8
    description: an int8 cache with a scale for each tensor
    tensors: o
    cases:
      - prefill wide kvdtype=int8,descale=tensor,b=2,hq=2,sq=128
      - prefill wide any-length kvdtype=int8,descale=tensor,hq=2,sq=131,fill=offset
      - decode wide kvdtype=int8,descale=tensor,b=2,hq=4,skv=384,fill=outliers
      - decode wide kvdtype=int8,descale=tensor,hq=2,skv=8320,fill=uniform
      - decode wide any-length kvdtype=int8,descale=tensor,b=3,hq=2,skv=67
  - name: kv-int8-token
    description: an int8 cache with a scale for each token and head
    tensors: o
    cases:
      - prefill wide kvdtype=int8,b=2,hq=2,sq=128
      - prefill wide any-length kvdtype=int8,hq=2,sq=131,fill=offset
      - decode wide kvdtype=int8,b=2,hq=4,skv=384,fill=outliers
      - decode wide kvdtype=int8,hq=2,skv=8320,fill=uniform
      - decode wide any-length kvdtype=int8,b=3,hq=2,skv=67
  - name: kv-uint4-token
    description: a uint4 cache with a scale and a zero point for each token and head
    tensors: o
    cases:
      - prefill wide kvdtype=uint4,b=2,hq=2,sq=128
      - prefill wide any-length kvdtype=uint4,hq=2,sq=131,fill=offset
      - decode wide kvdtype=uint4,b=2,hq=4,skv=384,fill=outliers
      - decode wide kvdtype=uint4,hq=2,skv=8320,fill=uniform
      - decode wide any-length kvdtype=uint4,b=3,hq=2,skv=67
  - name: kv-int8-block
    description: an int8 cache with an fp16 scale for every 32 channels
    tensors: o
    cases:
      - prefill wide blocks-of-32 kvdtype=int8,kvscale=block,scaledtype=fp16,b=2,hq=2,sq=128
      - prefill wide blocks-of-32 any-length kvdtype=int8,kvscale=block,scaledtype=fp16,hq=2,sq=131,fill=offset
      - decode wide blocks-of-32 kvdtype=int8,kvscale=block,scaledtype=fp16,b=2,hq=4,skv=384,fill=outliers
      - decode wide blocks-of-32 kvdtype=int8,kvscale=block,scaledtype=fp16,hq=2,skv=8320,fill=uniform
      - decode wide blocks-of-32 any-length kvdtype=int8,kvscale=block,scaledtype=fp16,b=3,hq=2,skv=67
  - name: kv-int4-block
    description: an int4 cache with an fp16 scale for every 32 channels
    tensors: o
    cases:
      - prefill wide blocks-of-32 kvdtype=int4,kvscale=block,scaledtype=fp16,b=2,hq=2,sq=128
      - prefill wide blocks-of-32 any-length kvdtype=int4,kvscale=block,scaledtype=fp16,hq=2,sq=131,fill=offset
      - decode wide blocks-of-32 kvdtype=int4,kvscale=block,scaledtype=fp16,b=2,hq=4,skv=384,fill=outliers
      - decode wide blocks-of-32 kvdtype=int4,kvscale=block,scaledtype=fp16,hq=2,skv=8320,fill=uniform
      - decode wide blocks-of-32 any-length kvdtype=int4,kvscale=block,scaledtype=fp16,b=3,hq=2,skv=67
  - name: kv-mxfp8
    description: an MXFP8 cache
    tensors: o
    cases:
      - prefill wide blocks-of-32 kvdtype=e4m3,kvscale=block,scaledtype=e8m0,b=2,hq=2,sq=128
      - prefill wide blocks-of-32 any-length kvdtype=e4m3,kvscale=block,scaledtype=e8m0,hq=2,sq=131,fill=offset
      - decode wide blocks-of-32 kvdtype=e4m3,kvscale=block,scaledtype=e8m0,b=2,hq=4,skv=384,fill=outliers
      - decode wide blocks-of-32 kvdtype=e4m3,kvscale=block,scaledtype=e8m0,hq=2,skv=8320,fill=uniform
      - decode wide blocks-of-32 any-length kvdtype=e4m3,kvscale=block,scaledtype=e8m0,b=3,hq=2,skv=67
  - name: kv-nvfp4
    description: an NVFP4 cache
    tensors: o
    cases:
      - prefill wide blocks-of-32 kvdtype=e2m1,descale=tensor,kvscale=block,kvblock=16,scaledtype=e4m3,b=2,hq=2,sq=128
      - prefill wide blocks-of-32 any-length kvdtype=e2m1,descale=tensor,kvscale=block,kvblock=16,scaledtype=e4m3,hq=2,sq=131,fill=offset
      - decode wide blocks-of-32 kvdtype=e2m1,descale=tensor,kvscale=block,kvblock=16,scaledtype=e4m3,b=2,hq=4,skv=384,fill=outliers
      - decode wide blocks-of-32 kvdtype=e2m1,descale=tensor,kvscale=block,kvblock=16,scaledtype=e4m3,hq=2,skv=8320,fill=uniform
      - decode wide blocks-of-32 any-length kvdtype=e2m1,descale=tensor,kvscale=block,kvblock=16,scaledtype=e4m3,b=3,hq=2,skv=67
  - name: fp8-output
    description: O in e4m3, with a scale
    tensors: o
    cases:
      - prefill odtype=e4m3,b=2,hq=2,sq=128
      - prefill any-length odtype=e4m3,hq=2,sq=67,fill=offset
      - decode odtype=e4m3,b=2,hq=4,skv=256
      - decode any-length odtype=e4m3,b=2,hq=4,skv=67,fill=offset
  - name: absorbed-mla
    description: V is the first channels of K, for one KV head
    tensors: o
    cases:
      - prefill vfromk=1,b=2,hq=4,hkv=1,sq=128
      - prefill any-length vfromk=1,hq=16,hkv=1,sq=67,fill=outliers
      - decode vfromk=1,b=2,hq=16,hkv=1,skv=384
      - decode vfromk=1,hq=16,hkv=1,skv=8320,fill=outliers
      - decode any-length vfromk=1,b=3,hq=128,hkv=1,skv=67
  - name: shared-pages
    description: sequences that share the pages of their first keys
    tensors: o
    by_files: unseen
    cases:
      - prefill paged b=3,hq=2,sq=128,skv=512,align=br,prefix=256
      - decode paged hq=4,skv=640,kvlens=640:384:256,prefix=256
      - decode paged any-length hq=4,skv=515,kvlens=515:301:300,prefix=300,fill=outliers
  - name: topk
    description: a list of keys for each query
    tensors: o
    cases:
      - prefill b=2,hq=2,sq=256,topk=128,maskfill=nonempty
      - prefill any-length hq=2,sq=131,topk=128,maskfill=nonempty,fill=outliers
      - decode b=2,hq=4,skv=8320,topk=2048,maskfill=nonempty
      - decode any-length b=3,hq=4,skv=67,topk=128,maskfill=nonempty
  - name: block-lists
    description: lists of blocks of 64 keys
    tensors: o
    cases:
      - prefill b=2,hq=2,sq=512,blocks=4,maskfill=nonempty
      - prefill any-length hq=2,sq=333,blocks=8,maskfill=nonempty,fill=outliers
      - decode b=2,hq=4,skv=8320,blocks=16,maskfill=nonempty
      - decode any-length b=3,hq=4,skv=259,blocks=4,maskfill=nonempty
  - name: tree
    description: trees of draft tokens
    tensors: o
    cases:
      - decode causal b=2,hq=4,sq=8,skv=128,tree=1
      - decode causal b=2,hq=2,sq=64,skv=384,tree=1,fill=outliers
      - decode causal any-length b=3,hq=4,sq=7,skv=9,tree=1
  - name: spans
    description: bidirectional spans in a causal mask
    tensors: o
    cases:
      - prefill causal b=2,hq=2,sq=384,spans=2
      - prefill causal any-length hq=2,sq=203,spans=1,fill=outliers
  - name: merge
    description: merging two states, of which one may be empty
    tensors: o lse
    cases:
      - wide equal-dims merge=1,causal=0,align=tl,page=none,batching=padded,pad=zero,maskfill=nonempty,b=128,hq=8
      - wide equal-dims merge=1,causal=0,align=tl,page=none,batching=padded,pad=zero,maskfill=nonempty,b=1,hq=32
      - wide equal-dims merge=1,causal=0,align=tl,page=none,batching=padded,pad=zero,maskfill=nonempty,b=67,hq=3,fill=offset
  - name: append
    description: appending new keys and values to the cache
    tensors: o
    by_files: unseen
    cases:
      - prefill padded b=2,hq=2,sq=128,skv=384,align=br,append=1,pad=zero
      - prefill paged any-length hq=2,sq=70,skv=259,align=br,qlens=70:1:33,kvlens=70:259:49,append=1
      - decode padded hq=4,skv=384,kvlens=128:256,append=1,pad=zero
      - decode paged any-length hq=4,skv=259,kvlens=257:1:16:259,append=1
  - name: replay
    description: a captured graph, replayed with longer sequences and other tensors
    tensors: o
    by_files: unseen
    cases:
      - prefill b=2,hq=2,sq=128,changed=replay
      - decode hq=4,skv=8320,kvlens=8320:128:384,pad=zero,changed=replay
      - decode any-length hq=4,skv=259,kvlens=70:1:259,pad=zero,changed=replay
  - name: dcp
    description: decode context parallelism on 2 and 4 ranks
    tensors: o
    by_files: unseen
    cases:
      - decode paged b=2,hq=4,skv=512,dcp=2
      - decode paged hq=4,skv=8704,dcp=4,stripe=16,fill=outliers
      - decode paged any-length hq=8,skv=259,kvlens=259:1:70,dcp=4
