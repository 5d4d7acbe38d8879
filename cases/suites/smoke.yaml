description: A quick look at every kind of mistake, for each commit.
groups:
  - name: basics
    catches: anything that is wrong everywhere
    matrix:
      dtype: [bf16, fp16, fp32]
      shape: ["b=2,hq=2,sq=128,d=64", "hq=2,sq=203,d=128,causal=1"]

  - name: tails
    catches: a last partial tile that is dropped, or whose padding joins the softmax
    cases:
      - dtype=bf16,hq=2,sq=1,skv=1,d=64
      - dtype=fp16,hq=2,sq=17,skv=15,d=32
      - dtype=bf16,hq=2,sq=63,skv=65,d=64,fill=negative
      - dtype=fp16,hq=2,sq=65,skv=127,d=64,fill=negative
      - dtype=fp32,sq=129,skv=33,d=64,fill=negative
      - dtype=bf16,sq=255,skv=257,d=64,fill=probe
      - dtype=fp16,sq=33,skv=511,d=64,fill=probe
      - dtype=bf16,sq=31,skv=513,d=128,causal=1,align=br,fill=negative

  - name: corners
    catches: the wrong causal corner; rows with no keys
    matrix:
      lengths: ["sq=67,skv=193", "sq=193,skv=67", "sq=1,skv=300"]
      align: [tl, br]
      rest: "hq=2,d=64,causal=1"
    rotate:
      dtype: [bf16, fp16, fp16, bf16]

  - name: windows
    catches: a window edge that is off by one or ignored; rows whose first tiles are all masked
    cases:
      - dtype=bf16,sq=200,d=64,window=0:0
      - dtype=fp16,sq=200,d=64,causal=1,window=1:0
      - dtype=bf16,sq=300,d=64,causal=1,window=63:0,fill=probe
      - dtype=fp16,sq=300,d=64,window=65:17,fill=probe
      - dtype=fp32,sq=150,d=32,window=-1:9
      - dtype=bf16,sq=150,d=64,window=20:-1
      - dtype=bf16,hq=2,sq=127,skv=257,d=64,causal=1,align=br,window=25:0
      - dtype=fp16,sq=257,skv=100,d=64,window=10:3
      - dtype=bf16,hq=4,hkv=1,sq=1,skv=1000,d=128,causal=1,align=br,window=128:0,fill=probe
      - dtype=fp16,hq=2,sq=1,skv=513,d=64,align=br,window=0:0

  - name: heads
    catches: the wrong KV head; dK and dV not summed over the group
    matrix:
      heads: ["b=2,hq=6,hkv=2", "hq=12,hkv=3,causal=1", "hq=8,hkv=1"]
      rest: "sq=70,d=32"
    rotate:
      dtype: [bf16, fp16]

  - name: dims
    catches: V indexed by the QK dim; a scale taken from dv or from a padded d
    cases:
      - dtype=bf16,hq=2,sq=90,d=192,dv=128,causal=1
      - dtype=bf16,hq=4,hkv=1,sq=9,skv=130,d=576,dv=512
      - dtype=fp16,hq=2,sq=90,d=64,dv=32
      - dtype=fp16,hq=2,sq=90,d=32,dv=64
      - dtype=bf16,hq=2,sq=90,d=80
      - dtype=fp32,hq=2,sq=90,d=59,dv=7
      - dtype=fp16,sq=90,d=256,causal=1

  - name: scales
    catches: a scale that is ignored, applied twice or assumed to be positive
    matrix:
      setting: ["dtype=bf16,scale=1", "dtype=fp16,scale=0.0001", "dtype=fp16,scale=-0.3,causal=1",
                "dtype=fp32,scale=4", "dtype=bf16,scale=1,causal=1,fill=overflow"]
      rest: "hq=2,sq=130,d=64"

  - name: fills
    catches: mistakes that random normal inputs hide
    matrix:
      fill: [uniform, smallgrad, overflow, rising, offset, dominant, tied, repeated, lowrank, halves,
             outliers, runs, longtail, sumloss]
      rest: "hq=2,sq=150,skv=203,d=64"
    rotate:
      setting: ["dtype=bf16,causal=1", "dtype=fp16"]

  - name: precision
    catches: sums kept in 16 bits, and truncation, which take many keys to show
    matrix:
      dtype: [bf16, fp16]
      setting: ["sq=64,skv=4001,fill=uniform", "sq=2001,skv=64,fill=uniform",
                "sq=64,skv=4097", "sq=777,causal=1"]
      d: 64

  - name: inference
    catches: a forward pass that differs when no gradient is wanted
    matrix:
      shape: ["dtype=bf16,b=3,hq=8,hkv=2,sq=1,skv=777", "dtype=fp16,hq=2,sq=100,causal=1"]
      rest: "d=128,grad=0"

  - name: batches
    catches: padding that is read; attention that leaks between sequences; a wrong page
    matrix:
      setting:
        - dtype=bf16,causal=1,align=br
        - dtype=fp16,pad=huge
        - dtype=bf16,batching=packed
        - dtype=fp16,causal=1,align=br,batching=gaps
        - dtype=bf16,page=16
      rest: "hq=2,sq=70,skv=131,d=32,qlens=70:0:1:33,kvlens=100:7:0:131"

  - name: masks
    catches: a mask that is ignored, taken from the wrong sequence, or that leaves tiles empty
    cases:
      - dtype=bf16,b=2,hq=2,sq=130,d=32,segments=4
      - dtype=fp16,sq=100,skv=171,d=32,causal=1,align=br,chunk=48
      - dtype=bf16,b=2,hq=2,sq=70,d=32,mask=b1qk
      - dtype=fp16,hq=2,sq=1,skv=513,d=64,mask=11qk
      - dtype=bf16,b=2,hq=2,sq=70,d=32,bias=b1qk,biasfill=inf
      - dtype=bf16,b=2,hq=2,sq=70,d=32,bias=b1qk,biasfill=lowest

  - name: scores
    catches: biases, caps and sinks in the wrong order or place, or left out of a gradient
    matrix:
      setting:
        - dtype=bf16,bias=11qk,biasdtype=fp32
        - dtype=fp16,bias=1hqk,softcap=2,causal=1
        - dtype=bf16,prebias=b11k
        - dtype=fp16,alibi=1
        - dtype=bf16,softcap=1
        - dtype=bf16,softcap=30,fill=overflow
        - dtype=bf16,sinks=1,causal=1
        - dtype=fp16,dropout=0.3,causal=1
        - dtype=bf16,odtype=fp32,fill=uniform
      rest: "b=2,hq=4,hkv=2,sq=90,d=32"

  - name: fp8
    catches: a descale that is ignored; small P that underflows; the wrong fp8 format
    cases:
      - dtype=e4m3,b=2,hq=4,hkv=2,sq=100,d=64,causal=1,descale=head
      - dtype=e4m3,sq=64,skv=2001,d=64,fill=longtail
      - dtype=e5m2,hq=2,sq=100,d=64,descale=tensor
      - dtype=e4m3fnuz,hq=2,sq=100,d=64,fill=offset

  - name: storage
    catches: strides that are assumed, or taken from another tensor; offsets that wrap
    matrix:
      layout: [bhsd, bshd, sbhd, qkv, kv, mixed, inner, broadcast, far]
      rest: "b=2,hq=3,hkv=1,sq=37,d=32"
    rotate:
      dtype: [bf16, fp16]
