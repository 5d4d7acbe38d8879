# Frozen: packages are verified against this file's SHA-256. A change is a new version.
#
# A case is a template, completed by the keys of one option of each choice. The words before a
# template's keys are options, or kinds of option, and it applies only where all of them are taken.
# Only the extensions named after them have a scale that is not positive, a row with no keys, or
# anything but zeros in padding.
name: context-parallel-2
accuracy: prescaled
partials: 16
habits: flush16,tf32,short-sum,deferred,3xtf32,approx-tanh,sinks16,dropout16,gqa16
choices:
  # The mesh is first so that a search of the options seldom has to start other ranks.
  - name: mesh
    options:
      - {name: ring-2, keys: "ring=2", by_files: unseen}
      - {name: ring-3, keys: "ring=3", by_files: unseen}
      - {name: ring-4, keys: "ring=4", by_files: unseen}
      - {name: ring-8, keys: "ring=8", by_files: unseen}
      - {name: ulysses-2, keys: "ulysses=2", by_files: unseen}
      - {name: ulysses-4, keys: "ulysses=4", by_files: unseen}
      - {name: ulysses-8, keys: "ulysses=8", by_files: unseen}
      - {name: ring-2-ulysses-2, keys: "ring=2,ulysses=2", by_files: unseen}
      - {name: ring-2-ulysses-4, keys: "ring=2,ulysses=4", by_files: unseen}
      - {name: ring-4-ulysses-2, keys: "ring=4,ulysses=2", by_files: unseen}
  - name: order
    options:
      - {name: contiguous, by_files: unseen}
      - {name: zigzag, keys: "order=zigzag", by_files: unseen}
      - {name: striped, keys: "order=striped", by_files: unseen}
  - name: dtype
    options:
      - {name: bf16, keys: "dtype=bf16"}
      - {name: fp16, keys: "dtype=fp16"}
      - {name: fp32, keys: "dtype=fp32"}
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
claims:
  - name: base
    description: the chosen options, with batches and hard inputs, on lengths that the ranks divide
    tensors: o dq dk dv
    cases:
      - b=2,hq=8,sq=96
      - hq=8,sq=384,fill=probe
      - hq=8,sq=96,scale=0.3
      - hq=8,sq=192,fill=overflow
      - hq=8,sq=384,fill=rising
      - hq=8,sq=192,fill=offset
      - hq=8,sq=384,fill=uniform
      - hq=8,sq=192,fill=dominant
      - hq=8,sq=384,fill=halves
      - hq=8,sq=48,fill=negative
      - hq=8,sq=192,fill=smallgrad
      - hq=8,sq=192,fill=sumloss
      - non-causal hq=8,sq=48,skv=8256,rows=16
  - name: uneven
    description: lengths that the ranks do not divide
    tensors: o dq dk dv
    cases:
      - hq=8,sq=131,qlens=131,kvlens=131,fill=negative,pad=zero
      - hq=8,sq=67,qlens=67:67,kvlens=67:67,fill=probe,pad=zero
      - non-causal hq=8,sq=67,skv=251,qlens=67,kvlens=251,fill=probe,pad=zero
  - name: gqa
    description: grouped query heads, with KV heads that Ulysses may not divide
    tensors: o dq dk dv
    cases:
      - hq=16,hkv=8,sq=96
      - b=2,hq=8,hkv=2,sq=96,fill=probe
      - hq=24,hkv=3,sq=96
      - hq=8,hkv=1,sq=192,fill=offset
  - name: diagonal
    description: causal masks at the bottom right, with more keys than queries
    tensors: o dq dk dv
    cases:
      - causal hq=8,sq=96,skv=240,align=br,fill=probe
      - causal hq=8,sq=48,skv=8256,align=br,rows=16
  - name: lengths
    description: padded sequences of several lengths
    tensors: o dq dk dv
    cases:
      - hq=8,sq=144,qlens=144:70,kvlens=144:70,fill=probe,pad=zero
      - hq=8,sq=96,qlens=70:1:96:33,kvlens=70:1:96:33,pad=zero
  - name: packed
    description: packed sequences
    tensors: o dq dk dv
    by_files: unseen
    cases:
      - hq=8,sq=144,qlens=144:48,kvlens=144:48,fill=probe,batching=packed,pad=zero
      - hq=8,sq=96,qlens=70:1:96:33,kvlens=70:1:96:33,batching=packed,pad=zero
  - name: replicated-kv
    description: K and V whole on every rank
    tensors: o dq dk dv
    by_files: unseen
    cases:
      - b=2,hq=8,sq=96,kv=replicated
      - non-causal b=2,hq=8,sq=192,skv=77,fill=probe,kv=replicated
  - name: window
    description: sliding windows
    tensors: o dq dk dv
    cases:
      - hq=8,sq=288,window=100:0,fill=probe
      - hq=8,sq=96,window=5:0
      - non-causal hq=8,sq=192,window=3:70,fill=probe
  - name: segments
    description: segment ids
    tensors: o dq dk dv
    cases:
      - b=2,hq=8,sq=96,segments=4
      - hq=8,sq=144,segments=3,fill=probe
  - name: bias
    description: a bias after the scale
    tensors: o dq dk dv dbias
    cases:
      - b=2,hq=8,sq=96,bias=1hqk
      - b=2,hq=8,sq=96,bias=b1qk,biasfill=inf,maskfill=nonempty
  - name: softcap
    description: softcap
    tensors: o dq dk dv
    cases:
      - b=2,hq=8,sq=96,softcap=2
      - hq=8,sq=144,softcap=30,fill=overflow
  - name: alibi
    description: ALiBi
    tensors: o dq dk dv
    cases:
      - b=2,hq=8,sq=96,alibi=1
      - hq=8,sq=144,alibi=1,fill=probe
  - name: sinks
    description: attention sinks
    tensors: o dq dk dv dsink
    cases:
      - b=2,hq=8,sq=96,sinks=1
      - hq=8,sq=144,sinks=1,fill=probe
  - name: range
    description: inputs far above and far below 1
    tensors: o dq dk dv
    cases:
      - hq=8,sq=96,qexp=8,kexp=-8,vexp=8,doexp=-8
      - hq=8,sq=96,qexp=-8,kexp=8,vexp=-8,doexp=8
  - name: nan
    description: a NaN in a live input comes out
    tensors: o dq dk dv
    cases:
      - hq=8,sq=96,nan=q
      - hq=8,sq=96,nan=v
  - name: nonpositive-scale
    description: a scale that is negative or zero
    tensors: o dq dk dv
    cases:
      - hq=8,sq=96,scale=-0.125
      - hq=8,sq=96,scale=0
  - name: empty-rows
    description: queries that have no keys
    tensors: o dq dk dv
    cases:
      - causal hq=8,sq=192,skv=96,align=br
      - hq=8,sq=96,kvlens=96:0,pad=zero
  - name: nan-padding
    description: NaN or huge values in padding
    tensors: o dq dk dv
    by_files: unseen
    cases:
      - hq=8,sq=131,pad=nan
      - hq=8,sq=96,qlens=70:1:96,kvlens=70:1:96,pad=nan
      - hq=8,sq=96,qlens=70:1:96,kvlens=70:1:96,pad=huge
  - name: dlse
    description: a gradient through LSE
    tensors: o dq dk dv lse
    cases:
      - b=2,hq=8,sq=96,dlse=1
      - hq=8,sq=192,dlse=1,fill=offset
