- reason: The Pallas GPU backward forms delta in the input dtype
  fails: [dq, dk]
  max_z: 25
  cases:
    - dtype=bf16,hq=2,sq=150,skv=203,d=64,causal=1,fill=uniform
    - dtype=bf16,sq=64,skv=4001,d=64,fill=uniform
- reason: The Pallas GPU backward forms delta in the input dtype
  fails: [dq]
  max_z: 25
  cases:
    - dtype=bf16,sq=2001,skv=64,d=64,fill=uniform
    - dtype=fp16,sq=64,skv=4001,d=64,fill=uniform
    - dtype=fp16,sq=2001,skv=64,d=64,fill=uniform
- reason: The causal Pallas GPU kernel reads past the last key
  fails: [o, dq, dk, dv, non-finite]
  cases:
    - dtype=fp16,hq=2,sq=193,skv=67,d=64,causal=1
