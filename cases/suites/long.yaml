description: >
  Real models at their real lengths, where indices overflow and sums drift. The kernel runs each
  whole problem, and 64 of its query rows are judged.
groups:
  - name: keys
    catches: one wrong key among 75,600, or a sum in 16 bits; few queries, so that a CPU can run it
    matrix:
      setting: ["fill=normal", "fill=uniform", "causal=1,align=br,window=65535:0,fill=probe"]
      rest: "dtype=bf16,sq=200,skv=75600,d=128,rows=64"

  - name: wan
    catches: a ragged last tile, and over 2^32 scores, at 480p and 720p in the 1.3B and 14B
    matrix:
      sq: [32760, 75600]
      hq: [12, 40]
      rest: "dtype=bf16,d=128,rows=64,layout=bshd"
    rotate:
      fill: [lowrank, normal, negative, lowrank]

  - name: wan-sharded
    catches: shard edges, padding and merges in the layouts that Wan is run in
    matrix:
      layout:
        - hq=12,sq=32760,ring=2,ulysses=4
        - hq=12,sq=32760,ring=8
        - hq=12,sq=75600,ulysses=4
        - hq=40,sq=32760,ulysses=8
        - hq=40,sq=75600,ulysses=8
        - hq=40,sq=75600,ring=2,ulysses=4
        - hq=40,sq=75600,ring=8
      rest: "dtype=bf16,d=128,rows=64,fill=lowrank"

  - name: gqa-128k
    catches: a causal mask and the sum over a group's heads, at Llama 3.1's full context
    cases:
      - dtype=bf16,hq=32,hkv=8,sq=131072,d=128,causal=1,rows=64
      - dtype=bf16,hq=4,hkv=1,sq=131072,d=128,causal=1,rows=64,fill=lowrank
      - dtype=bf16,hq=4,hkv=1,sq=131072,d=128,causal=1,rows=64,ring=8,order=zigzag

  - name: mla-decode
    catches: split KV and page tables in DeepSeek's absorbed decoding against 128k keys
    matrix:
      setting: ["sq=1,page=64,fill=lowrank", "sq=2,causal=1,align=br,fill=probe"]
      rest: "dtype=bf16,hq=128,hkv=1,skv=131072,d=576,dv=512,grad=0"

  - name: million
    catches: positions past 2^16 and 2^20, and a window's edges far from the start
    cases:
      - dtype=bf16,sq=1048576,d=128,causal=1,window=4095:0,rows=64
      - dtype=bf16,sq=1048577,d=64,causal=1,window=127:0,rows=64,fill=probe
