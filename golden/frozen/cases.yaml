description: >
  The cases of the MPFR goldens in this folder, which the float64 reference is tested against.
  A file here is never made again; a new one is made with
  `attncheck golden --reference mpfr --case ID --out golden/frozen/`.
groups:
  - name: frozen
    catches: a change in the definition of attention, in a fill or in the file format
    cases:
      - dtype=bf16,b=2,hq=2,sq=17,d=8
      - dtype=fp16,sq=70,d=8,causal=1
      - dtype=fp32,sq=9,skv=70,d=8,causal=1,align=br
      - dtype=bf16,sq=40,skv=13,d=8,causal=1,align=br,fill=uniform
      - dtype=fp16,sq=13,skv=40,d=8,causal=1,fill=negative
      - dtype=bf16,hq=6,hkv=2,sq=11,d=6,dv=4,fill=lowrank
      - dtype=fp16,hq=4,hkv=1,sq=1,skv=67,d=8,align=br,window=9:0
      - dtype=fp32,sq=66,d=4,dv=6,window=5:2,fill=offset
      - dtype=bf16,sq=20,skv=40,d=8,scale=-0.3,window=-1:3,fill=outliers
      - dtype=fp16,sq=12,skv=40,d=8,fill=overflow
      - dtype=bf16,sq=20,skv=67,d=4,window=30:-1,fill=probe
      - dtype=fp32,sq=20,d=8,scale=1,grad=0,fill=repeated,seed=7
      - dtype=bf16,hq=2,sq=12,skv=15,d=4,causal=1,align=br,qlens=12:0:5,kvlens=15:3:2,sinks=1
      - dtype=fp16,b=2,sq=14,skv=19,d=4,align=br,chunk=6,segments=2,dropout=0.25
      - dtype=bf16,b=2,hq=3,sq=9,d=4,mask=b1qk,prebias=b11k,softcap=2,bias=1hqk,biasdtype=fp32,alibi=1
      - dtype=fp32,sq=20,d=4,bias=11qk,biasfill=inf
      - dtype=e4m3,b=2,hq=4,hkv=2,sq=9,d=4,descale=head
      - dtype=e5m2fnuz,odtype=fp16,sq=9,d=4,descale=tensor
