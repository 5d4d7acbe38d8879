- reason: FlexAttention's LSE overflows on a row that is masked by the lowest float
  fails: [lse, non-finite]
  cases:
    - dtype=bf16,b=2,hq=2,sq=70,d=32,bias=b1qk,biasfill=lowest
