- reason: ggml sums an fp16 V in fp16 outside its tiled path
  fails: [o]
  cases:
    - dtype=fp16,hq=8,hkv=1,sq=1,skv=255,d=64,grad=0
    - dtype=fp32,kvdtype=fp16,hq=8,hkv=2,sq=4,skv=600,d=64,causal=1,align=br,window=127:0,grad=0
- reason: ggml sums an fp16 V in fp16 outside its tiled path
  fails: [o, non-finite]
  cases:
    - dtype=fp16,b=2,hq=4,hkv=2,sq=27,skv=1023,d=128,grad=0,qexp=12,kexp=-12,vexp=12,seed=475
- reason: ggml's tiled path drops a tile of keys that has a NaN
  fails: [o, non-finite]
  cases:
    - dtype=fp16,b=2,hq=2,sq=282,skv=65,d=128,causal=1,grad=0,nan=k,seed=452
- reason: ggml's softcap lets padding into the softmax when there is no mask
  fails: [o]
  cases:
    - dtype=fp32,sq=64,skv=65,d=32,softcap=3,grad=0
