description: Every feature, on both sides of every tile edge, under every fill.
define:
  - &fills [normal, uniform, outliers, offset, negative, overflow, rising, dominant, tied, repeated,
            lowrank, probe, halves, smallgrad, runs]
groups:
  - name: tails
    catches: a last partial tile that is dropped, or whose padding joins the softmax
    matrix:
      sq: [1, 2, 15, 16, 17, 31, 33, 47, 49, 63, 64, 65, 95, 97, 127, 128, 129, 191, 193, 255, 256,
           257, 383, 385, 511, 512, 513]
      setting: ["dtype=bf16,fill=negative", "dtype=fp16,causal=1", "dtype=bf16,fill=probe"]
      d: 64

  - name: corners
    catches: the wrong causal corner; rows with no keys
    matrix:
      dtype: [bf16, fp16, fp32]
      lengths: ["sq=1,skv=129", "sq=2,skv=513", "sq=65,skv=64", "sq=64,skv=65", "sq=127,skv=257",
                "sq=257,skv=127", "sq=300,skv=1"]
      align: [tl, br]
      rest: "hq=2,d=64,causal=1"

  - name: windows
    catches: a window edge that is off by one or ignored; rows whose first tiles are all masked
    matrix:
      window: ["0:0", "1:0", "0:1", "31:0", "63:0", "64:0", "65:0", "127:128", "129:0", "16:-1",
               "-1:16", "2000:0"]
      setting: ["dtype=bf16,sq=300,fill=probe", "dtype=fp16,sq=129,skv=385,causal=1,align=br",
                "dtype=bf16,sq=257,skv=100", "dtype=fp16,hq=4,hkv=2,sq=1,skv=513,align=br"]
      d: 64

  - name: heads
    catches: the wrong KV head; dK and dV not summed over the group
    matrix:
      dtype: [bf16, fp16, fp32]
      heads: ["b=2,hq=6,hkv=2", "hq=12,hkv=3", "hq=8,hkv=1", "b=3,hq=5"]
      causal: [0, 1]
      rest: "sq=70,d=64"

  - name: dims
    catches: V indexed by the QK dim; a scale taken from dv or from a padded d
    matrix:
      dtype: [bf16, fp16]
      dims: ["d=1", "d=8", "d=40", "d=59", "d=80", "d=96", "d=128", "d=160", "d=256", "d=192,dv=128",
             "d=576,dv=512", "d=64,dv=32", "d=128,dv=96", "d=32,dv=64"]
      rest: "hq=2,sq=67,skv=131"

  - name: scales
    catches: a scale that is ignored, applied twice or assumed to be positive
    matrix:
      dtype: [bf16, fp16, fp32]
      scale: [0, 0.0001, 0.01, 0.3, 1, 4, -0.3]
      rest: "hq=2,sq=130,d=64,causal=1"

  - name: fills
    catches: mistakes that random normal inputs hide
    matrix:
      dtype: [bf16, fp16, fp32]
      fill: *fills
      shape: ["hq=2,sq=203,d=64", "hq=2,hkv=1,sq=131,skv=517,d=128,causal=1,align=br"]

  - name: precision
    catches: sums kept in 16 bits, and truncation, which take many keys to show
    matrix:
      dtype: [bf16, fp16, fp32]
      lengths: ["sq=64,skv=4099", "sq=4099,skv=64", "sq=1025,causal=1"]
      fill: [uniform, offset, probe]
      d: 64
