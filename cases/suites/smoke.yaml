description: A quick look at every kind of mistake, for each commit.
groups:
  - name: basics
    catches: anything that is wrong everywhere
    matrix:
      dtype: [bf16, fp16, fp32]
      causal: [0, 1]
      shape: ["b=2,hq=2,sq=128,d=64", "hq=2,sq=203,d=128"]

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
      dtype: [bf16, fp16]
      lengths: ["sq=67,skv=193", "sq=193,skv=67", "sq=1,skv=300"]
      align: [tl, br]
      rest: "hq=2,d=64,causal=1"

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
      dtype: [bf16, fp16]
      heads: ["b=2,hq=6,hkv=2", "hq=12,hkv=3,causal=1", "hq=8,hkv=1"]
      rest: "sq=70,d=32"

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
                "dtype=fp32,scale=4"]
      rest: "hq=2,sq=130,d=64"

  - name: fills
    catches: mistakes that random normal inputs hide
    matrix:
      setting: ["dtype=bf16,causal=1", "dtype=fp16"]
      fill: [uniform, outliers, offset, overflow, rising, dominant, tied, repeated, lowrank, halves,
             smallgrad, runs]
      rest: "hq=2,sq=150,skv=203,d=64"

  - name: precision
    catches: sums kept in 16 bits, and truncation, which take many keys to show
    matrix:
      dtype: [bf16, fp16]
      setting: ["sq=64,skv=4001,fill=uniform", "sq=2001,skv=64,fill=uniform",
                "sq=128,skv=2049,fill=offset", "sq=777,causal=1"]
      d: 64

  - name: inference
    catches: a forward pass that differs when no gradient is wanted
    matrix:
      dtype: [bf16, fp16]
      shape: ["b=3,hq=8,hkv=2,sq=1,skv=777", "hq=2,sq=100,causal=1"]
      rest: "d=128,grad=0"
