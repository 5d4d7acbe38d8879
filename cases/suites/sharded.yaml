description: Context parallelism on 2, 3, 4 and 8 ranks, against the unsharded golden.
define:
  - &meshes [ring=2, ring=3, ring=4, ring=8, ulysses=2, ulysses=4, "ring=2,ulysses=2",
             "ring=2,ulysses=4", "ring=4,ulysses=2"]
  - &orders [order=contiguous, order=zigzag, order=striped, "order=striped,stripe=5"]
  - &dtypes [bf16, fp16, bf16, fp16, fp32]
groups:
  - name: meshes
    catches: KV or its gradients on the wrong rank; heads that come back in another order
    matrix:
      mesh: *meshes
      order: [contiguous, zigzag, striped]
      causal: [0, 1]
      rest: "hq=8,sq=192,d=32"
    rotate:
      dtype: *dtypes

  - name: ragged
    catches: padding to a multiple of the ranks that is left unmasked; a length of total / ranks
    matrix:
      mesh: [ring=2, ring=3, ring=8, ulysses=3, "ring=2,ulysses=2"]
      tokens: *orders
      setting: ["sq=131,fill=negative", "sq=67,skv=251,causal=1,align=br,fill=probe"]
      rest: "hq=6,d=32"
    rotate:
      dtype: *dtypes

  - name: tiny
    catches: ranks that have no tokens
    matrix:
      mesh: [ring=4, "ring=2,ulysses=4"]
      tokens: [order=contiguous, order=zigzag, "order=striped,stripe=3"]
      lengths: ["sq=1,skv=300,align=br", "sq=5,skv=3"]
      rest: "hq=4,d=16,causal=1"
    rotate:
      dtype: *dtypes

  - name: windows
    catches: a window that spans several ranks and is cut short; steps that are empty for a row
    matrix:
      mesh: [ring=3, ring=8, "ring=2,ulysses=2"]
      tokens: *orders
      setting: ["sq=256,causal=1,window=100:0,fill=probe", "sq=201,window=3:70",
                "sq=100,skv=300,causal=1,align=br,window=9:0"]
      rest: "hq=2,d=32"
    rotate:
      dtype: *dtypes

  - name: heads
    catches: fewer KV heads than ranks; dK and dV not summed over their copies
    matrix:
      mesh: [ulysses=2, ulysses=4, "ring=2,ulysses=4,order=zigzag", "tp=2,ulysses=2", tp=4]
      heads: ["hq=8,hkv=2", "hq=8,hkv=1,dv=24", "hq=12,hkv=3"]
      rest: "sq=96,d=32,causal=1"
    rotate:
      dtype: *dtypes

  - name: batches
    catches: lengths or a diagonal taken from the wrong sequence; a packed batch cut as a whole
    matrix:
      mesh: ["ring=3,order=zigzag", "dp=2,ring=4", "dp=2,ring=2,ulysses=2,order=zigzag",
             "ring=2,ulysses=2,order=striped,stripe=2", "dp=2,tp=2,ring=2", dp=2]
      batching: [padded, packed, gaps]
      rest: "hq=4,hkv=2,sq=70,skv=131,d=32,causal=1,align=br,qlens=70:0:1:33,kvlens=100:7:0:131"
    rotate:
      dtype: *dtypes

  - name: cross
    catches: replicated KV that is sharded after all, or whose gradient is not summed
    matrix:
      mesh: [ring=2, ring=8, ulysses=4, "dp=2,ring=2,ulysses=2"]
      setting: ["hkv=4", "hkv=1,kvlens=77:13", "sinks=1,bias=b11k"]
      rest: "b=2,hq=4,sq=203,skv=77,d=32,kv=replicated"
    rotate:
      dtype: *dtypes

  - name: features
    catches: a bias, mask, slope or segment id of the wrong token or head; a sink counted twice
    matrix:
      mesh: ["ring=3,order=zigzag", "ring=2,ulysses=2", "ring=2,ulysses=4,order=striped,stripe=3",
             "dp=2,tp=2,ring=2,order=zigzag"]
      feature: [bias=1hqk, "bias=b1qk,biasfill=inf", bias=1h1k, prebias=11qk, softcap=2,
                "sinks=1,causal=1", alibi=1, segments=4, mask=b1qk, chunk=24, dropout=0.2,
                odtype=fp32, "bias=11qk,batching=packed,qlens=50:101,kvlens=50:101"]
      rest: "b=2,hq=4,hkv=2,sq=101,d=32"
    rotate:
      dtype: [bf16, fp16, bf16]

  - name: merges
    catches: shards whose LSEs are far apart, or large; parts that cancel
    matrix:
      mesh: [ring=2, ring=4, "ring=8,order=zigzag"]
      fill: [overflow, rising, dominant, halves, uniform, offset, longtail, smallgrad, sumloss]
      rest: "hq=2,sq=320,d=64"
    rotate:
      setting: ["dtype=bf16,causal=1", "dtype=fp16"]

  - name: storage
    catches: a shard that is taken to be contiguous
    matrix:
      layout: [bshd, sbhd, qkv, mixed]
      mesh: [ring=2, "ring=2,ulysses=2"]
      rest: "b=2,hq=4,hkv=2,sq=64,d=32,causal=1"
    rotate:
      dtype: [bf16, fp16, bf16]
