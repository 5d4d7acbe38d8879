- reason: jax.nn gives the mean of V for a row with no keys
  fails: [o, dv]
  cases:
    - dtype=bf16,hq=2,sq=193,skv=67,d=64,causal=1,align=br
    - dtype=fp16,sq=257,skv=100,d=64,window=10:3
    - dtype=bf16,b=2,hq=2,sq=70,d=32,mask=b1qk
- reason: jax.nn gives NaN for a row whose bias is all -inf
  fails: [o, dq, dk, dv, dbias, non-finite]
  cases:
    - dtype=bf16,b=2,hq=2,sq=70,d=32,bias=b1qk,biasfill=inf
