- reason: The CPU flash backward sums its gradients in 16 bits
  fails: [dv]
  max_z: 35
  cases:
    - dtype=bf16,hq=8,hkv=1,sq=70,d=32
    - dtype=fp16,hq=2,sq=150,skv=203,d=64,fill=halves
- reason: CPU flash gives NaN for a causal mask with a scale that is not positive
  fails: [o, lse, dq, dk, dv, non-finite]
  cases:
    - dtype=fp16,hq=2,sq=130,d=64,scale=-0.3,causal=1
- reason: The CPU flash operator ignores an inner stride
  fails: [o, lse, dq, dk, dv, non-finite]
  cases:
    - dtype=bf16,b=2,hq=3,hkv=1,sq=37,d=32,layout=inner
