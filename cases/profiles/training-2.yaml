# Frozen: packages are verified against this file's SHA-256. A change is a new version.
#
# A case is a template, completed by the keys of one option of each choice. The words before a
# template's keys are options, or kinds of option, and it applies only where all of them are taken.
# Only the extensions named after them have a scale that is not positive, a row with no keys, or
# anything but zeros in padding.
name: training-2
accuracy: prescaled
partials: 16
habits: flush16,tf32,short-sum,deferred,3xtf32,approx-tanh,sinks16,dropout16,gqa16
choices:
  - name: dtype
    options:
      - {name: bf16, keys: "dtype=bf16", kinds: 16-bit 8-bit-exponent}
      - {name: fp16, keys: "dtype=fp16", kinds: 16-bit}
      - {name: fp32, keys: "dtype=fp32", kinds: 8-bit-exponent}
  - name: masking
    options:
      - {name: causal, keys: "causal=1"}
      - {name: non-causal}
  - name: head
    options:
      - {name: d64, keys: "d=64"}
      - {name: d128, keys: "d=128"}
      - {name: d32, keys: "d=32"}
      - {name: d72, keys: "d=72"}
      - {name: d80, keys: "d=80"}
      - {name: d96, keys: "d=96"}
      - {name: d112, keys: "d=112"}
      - {name: d160, keys: "d=160"}
      - {name: d192, keys: "d=192"}
      - {name: d256, keys: "d=256"}
      - {name: d512, keys: "d=512"}
      - {name: d192-v128, keys: "d=192,dv=128"}
  - name: batching
    options:
      - {name: padded}
      - {name: packed, keys: "batching=packed,pad=zero", by_files: unseen}
  - name: length
    options:
      - {name: any-length}
      - {name: multiples-of-128}
claims:
  - name: base
    description: the chosen options, with batches, hard inputs and over 8,192 keys
    tensors: o dq dk dv
    cases:
      - b=2,hq=3,sq=128
      - hq=2,sq=384,fill=probe
      - hq=2,sq=128,scale=0.3
      - hq=2,sq=256,fill=overflow
      - sq=512,fill=rising
      - sq=512,scale=0.75,fill=rising
      - hq=2,sq=256,fill=offset
      - sq=1024,fill=uniform
      - sq=512,fill=dominant
      - sq=512,fill=halves
      - hq=2,sq=128,fill=negative
      - hq=2,sq=256,fill=smallgrad
      - sq=512,fill=sumloss
      - b=5,hq=32,sq=128,rows=16
      - causal sq=8320,fill=probe,rows=64
      - non-causal multiples-of-128 sq=8320,fill=probe,rows=64
      - 8-bit-exponent non-causal any-length sq=33,skv=8209,fill=probe
      - non-causal any-length sq=33,skv=8209,seed=2
      - non-causal any-length sq=33,skv=8209,fill=uniform
      - non-causal any-length b=2,hq=2,sq=131,skv=67
      - any-length b=2,hq=2,sq=1
      - any-length b=2,hq=2,sq=17
      - any-length hq=2,sq=67,fill=negative
      - any-length hq=2,sq=257,fill=probe
      - any-length b=2,hq=2,sq=203,fill=outliers
      - packed hq=2,sq=256,qlens=128:256:128,kvlens=128:256:128
      - packed any-length hq=2,sq=131,qlens=70:1:131:33,kvlens=70:1:131:33,fill=probe
  - name: lse
    description: LSE is returned
    tensors: o dq dk dv lse
    cases:
      - b=2,hq=2,sq=128,seed=1
      - hq=2,sq=256,fill=overflow,seed=1
      - any-length hq=2,sq=67,fill=negative,seed=1
  - name: gqa
    description: groups of 2 to 64 query heads on one KV head
    tensors: o dq dk dv
    cases:
      - b=2,hq=4,hkv=2,sq=128
      - hq=16,hkv=2,sq=128,fill=probe
      - hq=64,hkv=1,sq=128,rows=16
      - any-length b=2,hq=6,hkv=2,sq=67
      - any-length hq=7,hkv=1,sq=131,fill=offset
  - name: diagonal
    description: causal masks at the bottom right, with more keys than queries
    tensors: o dq dk dv
    cases:
      - causal b=2,hq=2,sq=128,skv=384,align=br,fill=probe
      - causal any-length b=2,hq=2,sq=67,skv=193,align=br
      - 8-bit-exponent causal any-length sq=33,skv=8209,align=br,fill=probe
      - causal any-length sq=33,skv=8209,align=br,seed=2
      - causal any-length hq=2,sq=130,skv=131,align=br,fill=negative
  - name: top-left
    description: causal masks at the top left, with more or fewer keys than queries
    tensors: o dq dk dv
    cases:
      - causal b=2,hq=2,sq=128,skv=384,fill=probe
      - causal hq=2,sq=256,skv=128
      - causal any-length hq=2,sq=67,skv=193
      - causal any-length hq=2,sq=129,skv=63,fill=probe
  - name: lengths
    description: sequences of several lengths in one batch
    tensors: o dq dk dv
    cases:
      - hq=2,sq=384,qlens=384:128:256,kvlens=384:128:256,pad=zero
      - any-length hq=2,sq=131,qlens=100:7:1:131,kvlens=100:7:1:131,fill=negative,pad=zero
      - any-length hq=2,sq=200,qlens=65:200:127,kvlens=65:200:127,fill=probe,pad=zero
  - name: gaps
    description: packed sequences with gaps between them
    tensors: o dq dk dv
    by_files: unseen
    cases:
      - packed hq=2,sq=256,qlens=128:256,kvlens=128:256,batching=gaps
      - packed any-length hq=2,sq=131,qlens=100:7:1:131,kvlens=100:7:1:131,fill=probe,batching=gaps
  - name: window
    description: sliding windows
    tensors: o dq dk dv
    cases:
      - hq=2,sq=384,window=127:0,fill=probe
      - b=2,hq=2,sq=128,window=0:0
      - non-causal hq=2,sq=256,window=3:70,fill=probe
      - any-length sq=300,window=64:0,fill=probe
      - any-length b=2,hq=2,sq=203,window=25:0,fill=negative
  - name: negative-window
    description: windows that exclude the diagonal
    tensors: o dq dk dv
    cases:
      - hq=2,sq=128,skv=256,align=br,window=40:-8,fill=probe
      - any-length b=2,hq=2,sq=67,skv=193,align=br,window=100:-8
      - non-causal any-length hq=2,sq=67,skv=193,window=-8:40,fill=probe
  - name: chunk
    description: chunked masks
    tensors: o dq dk dv
    cases:
      - hq=2,sq=256,chunk=96,fill=probe
      - any-length b=2,hq=2,sq=171,chunk=48
  - name: segments
    description: segment ids
    tensors: o dq dk dv
    cases:
      - b=2,hq=2,sq=256,segments=4,fill=probe
      - any-length b=2,hq=2,sq=130,segments=3
  - name: mask
    description: boolean masks
    tensors: o dq dk dv
    cases:
      - b=2,hq=2,sq=128,mask=b1qk,maskfill=nonempty
      - any-length b=2,hq=3,sq=70,mask=bhqk,maskfill=nonempty,fill=probe
      - any-length b=2,hq=2,sq=131,mask=11qk,maskfill=nonempty,fill=negative
  - name: left-padding
    description: a mask that hides each sequence's first keys
    tensors: o dq dk dv
    cases:
      # Under a causal mask the padding's own rows are empty, and could spoil dK and dV.
      - non-causal b=2,hq=2,sq=128,leftpad=0:5,mask=b11k
      - non-causal any-length b=3,hq=2,sq=203,leftpad=130:0:64,mask=b1qk,fill=probe
  - name: bias
    description: a bias after the scale
    tensors: o dq dk dv dbias
    cases:
      - b=2,hq=3,sq=128,bias=1hqk
      - b=2,hq=2,sq=128,bias=b1qk,biasfill=inf,maskfill=nonempty
      - any-length b=2,hq=2,sq=70,bias=bhqk
      - any-length b=2,hq=2,sq=131,bias=b11k,fill=uniform
      - any-length b=2,hq=2,sq=67,bias=b1qk,biasfill=lowest,maskfill=nonempty
  - name: prebias
    description: a bias before the scale
    tensors: o dq dk dv dprebias
    cases:
      - b=2,hq=3,sq=128,prebias=1hqk
      - any-length b=2,hq=2,sq=90,prebias=b11k,fill=uniform
  - name: softcap
    description: softcap
    tensors: o dq dk dv
    cases:
      - b=2,hq=2,sq=128,softcap=1
      - hq=2,sq=256,softcap=30,fill=overflow
      - any-length hq=2,sq=90,softcap=5,fill=negative
  - name: alibi
    description: ALiBi
    tensors: o dq dk dv
    cases:
      - b=2,hq=4,sq=256,alibi=1
      - any-length hq=6,sq=67,alibi=1
  - name: sinks
    description: attention sinks
    tensors: o dq dk dv dsink
    cases:
      - b=2,hq=4,sq=128,sinks=1
      - any-length hq=3,sq=67,sinks=1,fill=offset
  - name: dropout
    description: dropout
    tensors: o dq dk dv
    cases:
      - b=2,hq=2,sq=128,dropout=0.3
      - any-length hq=2,sq=131,dropout=0.1,fill=uniform
  - name: fp32-output
    description: O in fp32, from 16-bit inputs
    tensors: o dq dk dv
    cases:
      - 16-bit odtype=fp32,b=2,hq=2,sq=128,fill=uniform
      - 16-bit any-length odtype=fp32,hq=2,sq=33,fill=outliers
  - name: strides
    description: transposed and fused storage
    tensors: o dq dk dv
    by_files: unseen
    cases:
      - b=2,hq=3,sq=128,layout=bshd
      - b=2,hq=3,sq=128,layout=mixed
      - b=2,hq=3,sq=128,layout=qkv
      - any-length b=2,hq=3,sq=37,layout=sbhd
      - any-length b=2,hq=3,sq=37,layout=kv
  - name: range
    description: inputs far above and far below 1
    tensors: o dq dk dv
    cases:
      - hq=2,sq=128,qexp=8,kexp=-8
      - hq=2,sq=128,qexp=-8,kexp=8
      - hq=2,sq=128,vexp=8
      - hq=2,sq=128,vexp=-8
      - hq=2,sq=128,doexp=8
      - hq=2,sq=128,doexp=-8
      - 8-bit-exponent hq=2,sq=128,qexp=20,kexp=-20,vexp=20
      - 8-bit-exponent hq=2,sq=128,qexp=-20,kexp=20,vexp=-20
      - 8-bit-exponent hq=2,sq=128,doexp=20
      - 8-bit-exponent hq=2,sq=128,doexp=-20
  - name: nan
    description: a NaN in a live input comes out
    tensors: o dq dk dv
    cases:
      - b=2,hq=2,sq=256,nan=q
      - b=2,hq=2,sq=256,nan=v
      - any-length b=2,hq=2,sq=7,nan=q
  - name: nonpositive-scale
    description: a scale that is negative or zero
    tensors: o dq dk dv
    cases:
      - hq=2,sq=256,scale=-0.125
      - hq=2,sq=128,scale=0
      - hq=2,sq=128,scale=-4
  - name: empty-rows
    description: queries that have no keys
    tensors: o dq dk dv
    cases:
      - causal hq=2,sq=256,skv=128,align=br
      - causal any-length b=2,hq=2,sq=131,skv=60,align=br
      - non-causal hq=2,sq=128,kvlens=128:0:128,pad=zero
      - packed any-length hq=2,sq=70,skv=131,align=br,qlens=70:0:1:33,kvlens=100:7:0:131
  - name: nan-padding
    description: NaN or huge values in padding and unused slots
    tensors: o dq dk dv
    by_files: unseen
    cases:
      - padded hq=2,sq=256,qlens=256:128,kvlens=256:128,pad=nan
      - padded any-length hq=2,sq=131,qlens=100:7:1:131,kvlens=100:7:1:131,pad=nan
      - padded any-length hq=2,sq=131,qlens=100:7:1:131,kvlens=100:7:1:131,pad=huge
  - name: long
    description: 75,776 keys
    tensors: o dq dk dv
    cases:
      - sq=128,skv=75776,align=br,rows=64
      - 8-bit-exponent sq=128,skv=75776,align=br,fill=uniform,rows=64
      - 8-bit-exponent sq=128,skv=75776,align=br,fill=probe,rows=64
  - name: dlse
    description: a gradient through LSE
    tensors: o dq dk dv lse
    cases:
      - b=2,hq=2,sq=128,dlse=1
      - hq=2,sq=256,dlse=1,fill=offset
      - any-length hq=2,sq=67,dlse=1,fill=outliers
  - name: block-lists
    description: lists of blocks of 64 keys
    tensors: o dq dk dv
    cases:
      - b=2,hq=2,sq=512,blocks=4,maskfill=nonempty
      - any-length hq=2,sq=333,blocks=8,maskfill=nonempty,fill=outliers
  - name: spans
    description: bidirectional spans in a causal mask
    tensors: o dq dk dv
    cases:
      - causal b=2,hq=2,sq=384,spans=2
      - causal any-length hq=2,sq=203,spans=1,fill=outliers
