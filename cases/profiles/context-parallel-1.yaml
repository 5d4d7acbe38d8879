# Frozen: packages are verified against this file's SHA-256. A change is a new version.
name: context-parallel-1
accuracy: prescaled
partials: 16
habits: flush16,tf32,short-sum,deferred
claims:
  - name: base
    description: bf16 and fp16; ring, Ulysses and both on up to 8 ranks, contiguous and zigzag; ragged lengths; GQA; causal masks
    tensors: o dq dk dv
    cases:
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ring=2
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ring=2
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ring=2,order=zigzag
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ring=2,order=zigzag
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,causal=1,ulysses=2
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,ulysses=2,order=zigzag
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,causal=1,ulysses=2,order=zigzag
      - 00c9265248e55d0feee6766863e62b71 dtype=bf16,hq=6,sq=131,d=32,fill=negative,ring=2
      - 478d3f66e9f5f0278010db0c4a146e3a dtype=fp16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=2
      - 00c9265248e55d0feee6766863e62b71 dtype=bf16,hq=6,sq=131,d=32,fill=negative,ring=2,order=zigzag
      - 478d3f66e9f5f0278010db0c4a146e3a dtype=fp16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=2,order=zigzag
      - 910bb97941c06d9a01024bdd89807a7d dtype=bf16,hq=8,hkv=2,sq=96,d=32,causal=1,ulysses=2
      - 4a0559d53903e2f3099642fec667f82b dtype=bf16,hq=12,hkv=3,sq=96,d=32,causal=1,ulysses=2
      - 00ec260a4fbcab6d2337d3771ec15b0d dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=overflow,ring=2
      - d8cb55da405b018cf86e85a1a4c3d740 dtype=fp16,hq=2,sq=320,d=64,fill=rising,ring=2
      - 49aff83ff68083b166e03c41eabee8a2 dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=dominant,ring=2
      - 9b163be1160c704a02403f32a2f565d7 dtype=fp16,hq=2,sq=320,d=64,fill=halves,ring=2
      - f34c4491fd8cb2e72676e827aecd1b7f dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=uniform,ring=2
      - a601d516605caf106766335f33b7ec61 dtype=fp16,hq=2,sq=320,d=64,fill=offset,ring=2
      - 9228f14f786f8d776a9a3d5ac9398754 dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=longtail,ring=2
      - 095df18739ee685a1f6ea11f564a08fd dtype=fp16,hq=2,sq=320,d=64,fill=smallgrad,ring=2
      - 0142828f0a8624f802cf3733d21b95f9 dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=sumloss,ring=2
      - 4edd75eab328d94d1ad2e5d54ebbaf74 dtype=bf16,b=2,hq=4,hkv=2,sq=64,d=32,causal=1,layout=bshd,ring=2
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,ring=3
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,causal=1,ring=3
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,ring=3,order=zigzag
      - 81cc55453c72f4d111be8071e10988a5 dtype=fp16,hq=6,sq=131,d=32,fill=negative,ring=3
      - 00c9265248e55d0feee6766863e62b71 dtype=bf16,hq=6,sq=131,d=32,fill=negative,ring=3,order=zigzag
      - 478d3f66e9f5f0278010db0c4a146e3a dtype=fp16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=3,order=zigzag
      - 3c4fb5f4dae39444e3d09d1c1dae7f5e dtype=bf16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ulysses=3
      - 81cc55453c72f4d111be8071e10988a5 dtype=fp16,hq=6,sq=131,d=32,fill=negative,ulysses=3,order=zigzag
      - 3c4fb5f4dae39444e3d09d1c1dae7f5e dtype=bf16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ulysses=3,order=zigzag
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ring=4
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ring=4
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,causal=1,ring=4,order=zigzag
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ulysses=4
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ulysses=4
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ulysses=4,order=zigzag
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ulysses=4,order=zigzag
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,ring=2,ulysses=2
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,causal=1,ring=2,ulysses=2
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,ring=2,ulysses=2,order=zigzag
      - 00c9265248e55d0feee6766863e62b71 dtype=bf16,hq=6,sq=131,d=32,fill=negative,ring=2,ulysses=2
      - 478d3f66e9f5f0278010db0c4a146e3a dtype=fp16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=2,ulysses=2
      - 3c4fb5f4dae39444e3d09d1c1dae7f5e dtype=bf16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=2,ulysses=2,order=zigzag
      - 99b777fae26be8a5eff291fe307bf645 dtype=fp16,hq=8,hkv=2,sq=96,d=32,causal=1,ulysses=4
      - 4a0559d53903e2f3099642fec667f82b dtype=bf16,hq=12,hkv=3,sq=96,d=32,causal=1,ulysses=4
      - eebafd17f46d8e9d9340422f9abebea9 dtype=fp16,hq=2,sq=320,d=64,fill=overflow,ring=4
      - 1c130ab5955a60537afb05eeba5288a5 dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=rising,ring=4
      - 78fd821ce95ad484b53a85843a10074b dtype=fp16,hq=2,sq=320,d=64,fill=dominant,ring=4
      - c2e062d15d34c8ea2393eb14e706c862 dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=halves,ring=4
      - 01f8377b2fe936757dc6e3fc765b1c05 dtype=fp16,hq=2,sq=320,d=64,fill=uniform,ring=4
      - 2f962be94b52e949cf0bb1feb3782477 dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=offset,ring=4
      - d6c8ab29d8dbf8dc8d6fceb9f98ea621 dtype=fp16,hq=2,sq=320,d=64,fill=longtail,ring=4
      - 3392e53c5da7d8b7d7d2ea1eafd77529 dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=smallgrad,ring=4
      - 3330b0e14bce8d9d32830faeaa8dcef6 dtype=fp16,hq=2,sq=320,d=64,fill=sumloss,ring=4
      - 40ac67ff75feb4887ca40620bdb354da dtype=fp16,b=2,hq=4,hkv=2,sq=64,d=32,causal=1,layout=bshd,ring=2,ulysses=2
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,ring=8
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ring=8,order=zigzag
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ring=8,order=zigzag
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ring=2,ulysses=4
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ring=2,ulysses=4
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,causal=1,ring=2,ulysses=4,order=zigzag
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,ring=4,ulysses=2
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ring=4,ulysses=2,order=zigzag
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ring=4,ulysses=2,order=zigzag
      - 81cc55453c72f4d111be8071e10988a5 dtype=fp16,hq=6,sq=131,d=32,fill=negative,ring=8
      - 3c4fb5f4dae39444e3d09d1c1dae7f5e dtype=bf16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=8
      - 81cc55453c72f4d111be8071e10988a5 dtype=fp16,hq=6,sq=131,d=32,fill=negative,ring=8,order=zigzag
      - 99b777fae26be8a5eff291fe307bf645 dtype=fp16,hq=8,hkv=2,sq=96,d=32,causal=1,ring=2,ulysses=4,order=zigzag
      - edf51e36e8105d1b15f828c09f6e4e3b dtype=fp16,hq=12,hkv=3,sq=96,d=32,causal=1,ring=2,ulysses=4,order=zigzag
      - 00ec260a4fbcab6d2337d3771ec15b0d dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=overflow,ring=8,order=zigzag
      - d8cb55da405b018cf86e85a1a4c3d740 dtype=fp16,hq=2,sq=320,d=64,fill=rising,ring=8,order=zigzag
      - 49aff83ff68083b166e03c41eabee8a2 dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=dominant,ring=8,order=zigzag
      - 9b163be1160c704a02403f32a2f565d7 dtype=fp16,hq=2,sq=320,d=64,fill=halves,ring=8,order=zigzag
      - f34c4491fd8cb2e72676e827aecd1b7f dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=uniform,ring=8,order=zigzag
      - a601d516605caf106766335f33b7ec61 dtype=fp16,hq=2,sq=320,d=64,fill=offset,ring=8,order=zigzag
      - 9228f14f786f8d776a9a3d5ac9398754 dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=longtail,ring=8,order=zigzag
      - 095df18739ee685a1f6ea11f564a08fd dtype=fp16,hq=2,sq=320,d=64,fill=smallgrad,ring=8,order=zigzag
      - 0142828f0a8624f802cf3733d21b95f9 dtype=bf16,hq=2,sq=320,d=64,causal=1,fill=sumloss,ring=8,order=zigzag
  - name: fp32
    description: fp32 inputs
    tensors: o dq dk dv
    cases:
      - c4f7c58af02f6792a00e85eacec0e254 dtype=fp32,hq=8,sq=192,d=32,ulysses=2
      - c4f7c58af02f6792a00e85eacec0e254 dtype=fp32,hq=8,sq=192,d=32,causal=1,ring=3,order=zigzag
      - 7e308aa86c1d97d7c0e83965d6b07a68 dtype=fp32,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=3
      - 3b4f1ea2fb150a51a64099f9191a5337 dtype=fp32,hq=6,sq=131,d=32,fill=negative,ulysses=3
      - c4f7c58af02f6792a00e85eacec0e254 dtype=fp32,hq=8,sq=192,d=32,ring=4,order=zigzag
      - c4f7c58af02f6792a00e85eacec0e254 dtype=fp32,hq=8,sq=192,d=32,causal=1,ring=2,ulysses=2,order=zigzag
      - 3b4f1ea2fb150a51a64099f9191a5337 dtype=fp32,hq=6,sq=131,d=32,fill=negative,ring=2,ulysses=2,order=zigzag
      - c4f7c58af02f6792a00e85eacec0e254 dtype=fp32,hq=8,sq=192,d=32,causal=1,ring=8
      - c4f7c58af02f6792a00e85eacec0e254 dtype=fp32,hq=8,sq=192,d=32,ring=2,ulysses=4,order=zigzag
      - c4f7c58af02f6792a00e85eacec0e254 dtype=fp32,hq=8,sq=192,d=32,causal=1,ring=4,ulysses=2
      - 7e308aa86c1d97d7c0e83965d6b07a68 dtype=fp32,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=8,order=zigzag
  - name: window
    description: sliding windows
    tensors: o dq dk dv
    cases:
      - 1c47f1c8fd0fa0f6201ef359828ee0bd dtype=bf16,hq=2,sq=256,d=32,causal=1,window=100:0,fill=probe,ring=3
      - be5989d6d62a78027d18f7634da6f253 dtype=fp16,hq=2,sq=201,d=32,window=3:70,ring=3
      - d58c92152ec8b17a16358a4b88076b99 dtype=bf16,hq=2,sq=100,skv=300,d=32,causal=1,align=br,window=9:0,ring=3
      - 082c47045696f179b255acabf0cd06fe dtype=fp16,hq=2,sq=256,d=32,causal=1,window=100:0,fill=probe,ring=3,order=zigzag
      - d58c92152ec8b17a16358a4b88076b99 dtype=bf16,hq=2,sq=100,skv=300,d=32,causal=1,align=br,window=9:0,ring=3,order=zigzag
      - e4cd77a77b78a6f3012f97c442eddf44 dtype=bf16,hq=2,sq=201,d=32,window=3:70,ring=2,ulysses=2
      - 4300fcc22a829809c762e7cddfae380a dtype=fp16,hq=2,sq=100,skv=300,d=32,causal=1,align=br,window=9:0,ring=2,ulysses=2
      - 1c47f1c8fd0fa0f6201ef359828ee0bd dtype=bf16,hq=2,sq=256,d=32,causal=1,window=100:0,fill=probe,ring=2,ulysses=2,order=zigzag
      - be5989d6d62a78027d18f7634da6f253 dtype=fp16,hq=2,sq=201,d=32,window=3:70,ring=2,ulysses=2,order=zigzag
      - 1c47f1c8fd0fa0f6201ef359828ee0bd dtype=bf16,hq=2,sq=256,d=32,causal=1,window=100:0,fill=probe,ring=8
      - be5989d6d62a78027d18f7634da6f253 dtype=fp16,hq=2,sq=201,d=32,window=3:70,ring=8
      - 1c47f1c8fd0fa0f6201ef359828ee0bd dtype=bf16,hq=2,sq=256,d=32,causal=1,window=100:0,fill=probe,ring=8,order=zigzag
      - be5989d6d62a78027d18f7634da6f253 dtype=fp16,hq=2,sq=201,d=32,window=3:70,ring=8,order=zigzag
      - d58c92152ec8b17a16358a4b88076b99 dtype=bf16,hq=2,sq=100,skv=300,d=32,causal=1,align=br,window=9:0,ring=8,order=zigzag
  - name: lengths
    description: padded sequences of several lengths
    tensors: o dq dk dv
    cases:
      - 021b391fc28ba1b8eb07cf57b6ff82aa dtype=bf16,b=4,hq=4,hkv=2,sq=70,skv=131,d=32,causal=1,align=br,qlens=70:0:1:33,kvlens=100:7:0:131,ring=3,order=zigzag
      - f59d9162f83a8de71a73fdfed456e86f dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,qlens=131:70,kvlens=131:70,fill=probe,ring=3,order=zigzag
      - 674afb38d00e687b8d14f9feb68b5bb3 dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,qlens=131:70,kvlens=131:70,ring=4
      - 12883d37326d0837c79b08c3fbb4138b dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,qlens=131:70,kvlens=131:70,ring=2,ulysses=2,order=zigzag
      - 12883d37326d0837c79b08c3fbb4138b dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,qlens=131:70,kvlens=131:70,ulysses=4
  - name: packed
    description: packed sequences, with and without gaps
    tensors: o dq dk dv
    cases:
      - 6edca892f67f24fb467ffda313b24dfa dtype=fp16,b=4,hq=4,hkv=2,sq=70,skv=131,d=32,causal=1,align=br,qlens=70:0:1:33,kvlens=100:7:0:131,batching=packed,ring=3,order=zigzag
      - 021b391fc28ba1b8eb07cf57b6ff82aa dtype=bf16,b=4,hq=4,hkv=2,sq=70,skv=131,d=32,causal=1,align=br,qlens=70:0:1:33,kvlens=100:7:0:131,batching=gaps,ring=3,order=zigzag
      - f59d9162f83a8de71a73fdfed456e86f dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,qlens=131:70,kvlens=131:70,fill=probe,batching=packed,ring=3,order=zigzag
      - 674afb38d00e687b8d14f9feb68b5bb3 dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,qlens=131:70,kvlens=131:70,batching=packed,ring=4
      - 12883d37326d0837c79b08c3fbb4138b dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,qlens=131:70,kvlens=131:70,batching=packed,ring=2,ulysses=2,order=zigzag
      - 12883d37326d0837c79b08c3fbb4138b dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,qlens=131:70,kvlens=131:70,batching=packed,ulysses=4
  - name: softcap
    description: softcap
    tensors: o dq dk dv
    cases:
      - 9c1e6842e88fc3c8b25c606ec80126d8 dtype=fp16,b=2,hq=4,hkv=2,sq=101,d=32,softcap=2,ring=3,order=zigzag
      - f59d9162f83a8de71a73fdfed456e86f dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,softcap=2,fill=probe,ring=3,order=zigzag
      - 647f10d590c58eed2064ad960e0a0792 dtype=bf16,b=2,hq=4,hkv=2,sq=101,d=32,softcap=2,ring=2,ulysses=2
      - 674afb38d00e687b8d14f9feb68b5bb3 dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,softcap=2,ring=4
      - 12883d37326d0837c79b08c3fbb4138b dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,softcap=2,ring=2,ulysses=2,order=zigzag
      - 12883d37326d0837c79b08c3fbb4138b dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,softcap=2,ulysses=4
  - name: bias
    description: a bias after the scale
    tensors: o dq dk dv dbias
    cases:
      - 3afb81b4ad5438698ad967506a1ab045 dtype=bf16,b=2,hq=4,hkv=2,sq=101,d=32,bias=1hqk,ring=3,order=zigzag
      - c25043fb4fcaca27f9e74ebb80e639c1 dtype=fp16,b=2,hq=4,hkv=2,sq=101,d=32,bias=b1qk,biasfill=inf,ring=3,order=zigzag
      - 2e9d24b75e124a0daeb3d1547c60f96b dtype=bf16,b=2,hq=4,hkv=2,sq=101,d=32,bias=1h1k,ring=3,order=zigzag
      - db9f53902e2fd2ff3790c08fa9b9b90e dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,bias=1hqk,fill=probe,ring=3,order=zigzag
      - 2a3a63883a09cad5e193fc98b1fa8500 dtype=fp16,b=2,hq=4,hkv=2,sq=101,d=32,bias=1hqk,ring=2,ulysses=2
      - 24f6f03e8e371ed7fc0a04af17e38b46 dtype=bf16,b=2,hq=4,hkv=2,sq=101,d=32,bias=b1qk,biasfill=inf,ring=2,ulysses=2
      - 2e9d24b75e124a0daeb3d1547c60f96b dtype=bf16,b=2,hq=4,hkv=2,sq=101,d=32,bias=1h1k,ring=2,ulysses=2
      - 6061ebfcd3a53ba01f0ef37d0a12c471 dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,bias=1hqk,ring=4
      - ca237cb3a3df26ac738f12843790a8a4 dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,bias=1hqk,ring=2,ulysses=2,order=zigzag
      - ca237cb3a3df26ac738f12843790a8a4 dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,bias=1hqk,ulysses=4
  - name: segments
    description: segment ids
    tensors: o dq dk dv
    cases:
      - ac72af699ecee23ab83873014a43a09e dtype=fp16,b=2,hq=4,hkv=2,sq=101,d=32,segments=4,ring=3,order=zigzag
      - ec6b55cfe7777e6f4372e79ea763c1ff dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,segments=4,fill=probe,ring=3,order=zigzag
      - 2eab5baa4c258329161280fb3b4717d9 dtype=bf16,b=2,hq=4,hkv=2,sq=101,d=32,segments=4,ring=2,ulysses=2
      - 58235c5db3d8dad2d869402d21bf2504 dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,segments=4,ring=4
      - ad213d12b4e0887bd353194fcfe22a29 dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,segments=4,ring=2,ulysses=2,order=zigzag
      - ad213d12b4e0887bd353194fcfe22a29 dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,segments=4,ulysses=4
  - name: alibi
    description: ALiBi
    tensors: o dq dk dv
    cases:
      - 39d9aecd7b1c9b21b7202845cfe264aa dtype=bf16,b=2,hq=4,hkv=2,sq=101,d=32,alibi=1,ring=3,order=zigzag
      - ffc791d722f077055a983cd792d48ed0 dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,alibi=1,fill=probe,ring=3,order=zigzag
      - 614cdaef9aea8ec42367617ea70e19a8 dtype=fp16,b=2,hq=4,hkv=2,sq=101,d=32,alibi=1,ring=2,ulysses=2
      - 483e6638ab651cff8a404f57b9a929bd dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,alibi=1,ring=4
      - dbde39d49184294ee9df8a2859eda0e0 dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,alibi=1,ring=2,ulysses=2,order=zigzag
      - dbde39d49184294ee9df8a2859eda0e0 dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,alibi=1,ulysses=4
  - name: sinks
    description: attention sinks
    tensors: o dq dk dv dsink
    cases:
      - b46a665380f4fedf603afe6ff8b96983 dtype=bf16,b=2,hq=4,hkv=2,sq=101,d=32,causal=1,sinks=1,ring=3,order=zigzag
      - e798ed68bd4d6496c7b2796e3c6ac9d5 dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,sinks=1,fill=probe,ring=3,order=zigzag
      - b46a665380f4fedf603afe6ff8b96983 dtype=bf16,b=2,hq=4,hkv=2,sq=101,d=32,causal=1,sinks=1,ring=2,ulysses=2
      - 8ab9cab5b92e9d1f02111ae7f62124e4 dtype=bf16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,sinks=1,ring=4
      - 2763991d766db3ceec2ed17e68620ca0 dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,sinks=1,ring=2,ulysses=2,order=zigzag
      - 2763991d766db3ceec2ed17e68620ca0 dtype=fp16,b=2,hq=4,hkv=2,sq=131,d=64,causal=1,sinks=1,ulysses=4
  - name: striped
    description: striped token order
    tensors: o dq dk dv
    cases:
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,causal=1,ring=2,order=striped
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,ulysses=2,order=striped
      - 3c4fb5f4dae39444e3d09d1c1dae7f5e dtype=bf16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=2,order=striped
      - 81cc55453c72f4d111be8071e10988a5 dtype=fp16,hq=6,sq=131,d=32,fill=negative,ring=2,order=striped,stripe=5
      - 3c4fb5f4dae39444e3d09d1c1dae7f5e dtype=bf16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=2,order=striped,stripe=5
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ring=3,order=striped
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ring=3,order=striped
      - 00c9265248e55d0feee6766863e62b71 dtype=bf16,hq=6,sq=131,d=32,fill=negative,ring=3,order=striped
      - 478d3f66e9f5f0278010db0c4a146e3a dtype=fp16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=3,order=striped
      - 3c4fb5f4dae39444e3d09d1c1dae7f5e dtype=bf16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=3,order=striped,stripe=5
      - 81cc55453c72f4d111be8071e10988a5 dtype=fp16,hq=6,sq=131,d=32,fill=negative,ulysses=3,order=striped
      - 00c9265248e55d0feee6766863e62b71 dtype=bf16,hq=6,sq=131,d=32,fill=negative,ulysses=3,order=striped,stripe=5
      - 478d3f66e9f5f0278010db0c4a146e3a dtype=fp16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ulysses=3,order=striped,stripe=5
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,ring=4,order=striped
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,causal=1,ring=4,order=striped
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,causal=1,ulysses=4,order=striped
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ring=2,ulysses=2,order=striped
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ring=2,ulysses=2,order=striped
      - 81cc55453c72f4d111be8071e10988a5 dtype=fp16,hq=6,sq=131,d=32,fill=negative,ring=2,ulysses=2,order=striped
      - 3c4fb5f4dae39444e3d09d1c1dae7f5e dtype=bf16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=2,ulysses=2,order=striped
      - 81cc55453c72f4d111be8071e10988a5 dtype=fp16,hq=6,sq=131,d=32,fill=negative,ring=2,ulysses=2,order=striped,stripe=5
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ring=8,order=striped
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ring=8,order=striped
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,ring=2,ulysses=4,order=striped
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,causal=1,ring=2,ulysses=4,order=striped
      - e1c4df4ef3795a57b083f636ba90fc27 dtype=bf16,hq=8,sq=192,d=32,ring=4,ulysses=2,order=striped
      - 64b8fe7e8739b30efcb2c6c73dbfb229 dtype=fp16,hq=8,sq=192,d=32,causal=1,ring=4,ulysses=2,order=striped
      - 00c9265248e55d0feee6766863e62b71 dtype=bf16,hq=6,sq=131,d=32,fill=negative,ring=8,order=striped
      - 478d3f66e9f5f0278010db0c4a146e3a dtype=fp16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=8,order=striped
      - 00c9265248e55d0feee6766863e62b71 dtype=bf16,hq=6,sq=131,d=32,fill=negative,ring=8,order=striped,stripe=5
      - 478d3f66e9f5f0278010db0c4a146e3a dtype=fp16,hq=6,sq=67,skv=251,d=32,causal=1,align=br,fill=probe,ring=8,order=striped,stripe=5
  - name: replicated-kv
    description: replicated K and V
    tensors: o dq dk dv
    cases:
      - 488b3767528cc4aa98f234211d779cee dtype=bf16,b=2,hq=4,sq=203,skv=77,d=32,ring=2,kv=replicated
      - 9e6cbd6e1cbca962d62b827f2bc3533a dtype=fp16,b=2,hq=4,sq=203,skv=77,d=32,ulysses=4,kv=replicated
      - 9e6cbd6e1cbca962d62b827f2bc3533a dtype=fp16,b=2,hq=4,sq=203,skv=77,d=32,ring=8,kv=replicated
