description: Every feature, on both sides of every tile edge, under every fill.
define:
  - &fills [normal, uniform, outliers, offset, negative, overflow, rising, dominant, tied, repeated,
            lowrank, probe, halves, smallgrad, runs, longtail, sumloss]
  - &shapes [1111, 111k, 11q1, 11qk, 1h11, 1h1k, 1hq1, 1hqk, b111, b11k, b1q1, b1qk, bh11, bh1k,
             bhq1, bhqk]
groups:
  # The groups down to `precision` are plain: a kernel with no extra features can run them all.
  - name: tails
    catches: a last partial tile that is dropped, or whose padding joins the softmax
    matrix:
      sq: [1, 2, 16, 64, 128, 256, 512,
           15, 17, 31, 33, 47, 49, 63, 65, 79, 81, 95, 97, 111, 113, 127, 129, 143, 145, 159, 161,
           175, 177, 191, 193, 207, 209, 223, 225, 239, 241, 255, 257, 271, 273, 287, 289, 303, 305,
           319, 321, 335, 337, 351, 353, 367, 369, 383, 385, 399, 401, 415, 417, 431, 433, 447, 449,
           463, 465, 479, 481, 495, 497, 511, 513]
      setting: ["fill=negative", "causal=1"]
      d: 64
    rotate:
      dtype: [bf16, fp16, bf16, fp16, fp32]

  - name: probes
    catches: a single key that is wrongly seen or missed, beside the edge of a large tile
    matrix:
      skv: [63, 65, 127, 129, 255, 257, 511, 513, 1023, 1025, 2047, 2049]
      shape: ["sq=1,hq=4,hkv=1", "sq=33,causal=1,align=br"]
      rest: "d=64,fill=probe"
    rotate:
      dtype: [bf16, bf16, fp16]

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

  - name: sentinels
    catches: a finite number that stands for -inf; exp that overflows
    matrix:
      dtype: [bf16, fp16, fp32]
      setting: ["causal=1", "scale=1,causal=1", "scale=1,window=40:9", "scale=-1"]
      rest: "hq=2,sq=130,d=64,fill=overflow"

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
      fill: [normal, uniform, offset, probe]
      d: 64

  - name: pairs
    catches: two features that each work alone, but not together
    pairs:
      - causal=1
      - align=br,causal=1,sq=70,skv=131
      - window=31:4
      - chunk=48
      - hq=6,hkv=2
      - hq=3,hkv=1
      - dv=24
      - scale=0.4
      - sq=1,skv=700,align=br
      - grad=0
      - b=3,qlens=100%:0:37%,kvlens=100%:0:37%
      - b=3,qlens=100%:0:37%,kvlens=100%:0:37%,batching=packed
      - b=3,qlens=100%:0:37%,kvlens=100%:0:37%,batching=gaps
      - page=16
      - segments=3
      - mask=b1qk
      - bias=1hqk
      - bias=b1qk,biasfill=inf
      - bias=b1qk,biasfill=finite
      - prebias=b11k
      - alibi=1
      - softcap=2
      - sinks=1
      - dropout=0.2
      - dtype=e4m3,descale=head
      - dtype=e5m2,descale=tensor
      - dtype=e4m3fnuz,descale=tensor
      - dtype=e5m2fnuz,descale=head
      - dtype=fp32
      - odtype=fp32
      - layout=bhsd
      - layout=bshd
      - layout=sbhd
      - layout=qkv
      - layout=kv
      - layout=mixed
      - layout=inner
      - layout=broadcast
      - layout=far
    rotate:
      dtype: [bf16, fp16]
      heads: ["b=2,hq=2,hkv=2", "b=2,hq=3,hkv=3", "b=1,hq=2,hkv=1"]
      lengths: ["sq=65,skv=65", "sq=63,skv=129", "sq=127,skv=127", "sq=129,skv=63", "sq=33,skv=33"]
      d: [32, 64, 32, 40, 32, 16, 128]
      fill: [normal, uniform, normal, offset, lowrank, normal, rising, outliers, repeated, normal,
             halves]

  - name: batches
    catches: padding that is read; empty and one-token sequences; a diagonal from the wrong lengths
    matrix:
      storage: ["batching=padded", "batching=packed", "batching=gaps", "page=1", "page=16", "page=256",
                "batching=packed,page=48"]
      pad: [nan, huge]
      setting:
        - sq=70,skv=131,qlens=70:0:1:33,kvlens=100:7:0:131
        - sq=70,skv=131,qlens=70:0:1:33,kvlens=64:7:1:129,causal=1,align=br
        - sq=129,qlens=1:129:64:17,kvlens=1:129:64:17,causal=1,window=20:0,fill=probe
        - sq=1,skv=2100,kvlens=2100:1:257:1023,causal=1,align=br,hkv=1
      rest: "hq=2,d=32"
    rotate:
      dtype: [bf16, fp16, bf16]

  - name: fused-batches
    catches: a bottom-right diagonal that is lost when Q, K and V share their rows
    matrix:
      dtype: [bf16, fp16]
      rest: "hq=2,sq=70,d=32,causal=1,align=br,qlens=20:70,kvlens=70:31,layout=qkv"

  - name: decode
    catches: a split or a page that is lost in a long cache
    matrix:
      shape: ["sq=1,skv=8193", "sq=4,skv=4095"]
      setting: ["fill=probe,page=16", "fill=longtail", "window=1000:0,fill=probe", "sinks=1,page=256"]
      rest: "hq=4,hkv=1,d=64,causal=1,align=br,grad=0"
    rotate:
      dtype: [bf16, fp16, bf16]

  - name: masks
    catches: a mask that is broadcast wrongly, or that leaves a row's first tiles empty
    matrix:
      setting: [mask=11qk, mask=b1qk, mask=bhqk, mask=b11k, mask=1hqk, segments=2, segments=9,
                chunk=1, chunk=64, "chunk=100,causal=1,align=br", "chunk=33,align=br,window=20:5"]
      shape: ["sq=1,skv=513", "sq=129,skv=200", "sq=200,skv=65"]
      rest: "b=2,hq=2,d=32"
    rotate:
      dtype: [bf16, fp16]

  - name: additive-masks
    catches: -inf that becomes NaN; a finite mask that overflows, or is taken for -inf
    matrix:
      dtype: [bf16, fp16, fp32]
      biasfill: [inf, finite, lowest]
      shape: ["bias=b1qk,sq=70", "bias=b11k,sq=70,causal=1", "bias=bhqk,sq=1,skv=513"]
      rest: "b=2,hq=2,d=32"

  - name: biases
    catches: a bias that is broadcast wrongly; dBias not summed over a broadcast axis
    matrix:
      bias: *shapes
      biasdtype: [none, fp32]
      rest: "b=2,hq=3,sq=67,skv=81,d=32"
    rotate:
      dtype: [bf16, fp16, bf16]

  - name: prebiases
    catches: a bias on the wrong side of the scale
    matrix:
      prebias: *shapes
      rest: "b=2,hq=3,sq=67,skv=81,d=32"
    rotate:
      dtype: [bf16, fp16, fp32]

  - name: features-by-fill
    catches: a feature that breaks on hostile values
    matrix:
      feature: ["softcap=1", "softcap=30,causal=1", "sinks=1,causal=1,align=br", "alibi=1",
                "dropout=0.1,causal=1", "bias=1hqk", "odtype=fp32"]
      fill: *fills
      rest: "hq=3,sq=150,skv=131,d=32"
    rotate:
      dtype: [bf16, fp16]

  - name: fp8
    catches: a descale that is ignored; small P that underflows; the wrong fp8 format
    matrix:
      dtype: [e4m3, e5m2, e4m3fnuz, e5m2fnuz]
      setting: ["fill=normal", "fill=uniform,odtype=fp16", "fill=offset,causal=1", "fill=rising",
                "fill=negative", "fill=probe", "fill=outliers,odtype=fp32"]
      shape: ["b=2,hq=4,hkv=2,sq=129,descale=head", "sq=64,skv=2001"]
      d: 64

  - name: fp8-tails
    catches: small P that underflows in fp8 but still counts in the sum
    matrix:
      dtype: [e4m3, e5m2, e4m3fnuz, e5m2fnuz]
      rest: "sq=64,skv=4001,d=64,fill=longtail"
