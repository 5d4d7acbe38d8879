- reason: OpenVINO ignores ALiBi under a sliding window
  fails: [o]
  cases:
    - dtype=fp32,hq=4,sq=70,d=32,causal=1,window=30:0,alibi=1,grad=0
- reason: OpenVINO's decode adds to stale sums when d is above dv
  fails: [o]
  cases:
    - dtype=fp32,b=2,hq=2,hkv=1,sq=1,skv=71,d=192,dv=128,grad=0
- reason: OpenVINO's quantizer hides a NaN
  fails: [o, non-finite]
  cases:
    - dtype=fp32,b=2,hq=2,sq=1,skv=65,d=128,grad=0,nan=k,seed=452
- reason: OpenVINO's tree mask is inverted by a negative scale
  fails: [o]
  cases:
    - dtype=fp32,sq=7,skv=40,d=32,scale=-0.3,causal=1,align=br,tree=1,grad=0
