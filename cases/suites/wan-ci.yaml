description: A few shapes of Wan, for kernels that compile for each or engage only past 4,096 tokens.
groups:
  # A latent frame has 1,560 tokens at 480p, 3,600 at 720p and 880 in the 5B model. Heads are cut to
  # as few as the mesh allows.
  - name: self
    catches: a ragged last tile or shard; padding that is not hidden; a merge that loses precision
    cases:
      - dtype=bf16,hq=2,sq=4680,d=128,ulysses=2
      - dtype=bf16,sq=7800,d=128,ring=2,fill=lowrank
      - dtype=bf16,hq=2,sq=4400,d=128,ring=2,ulysses=2,fill=lowrank
      - dtype=bf16,sq=7200,d=128,ring=4,fill=uniform
      - dtype=bf16,hq=4,sq=4097,d=128,ring=2,ulysses=4,fill=negative
      - dtype=bf16,hq=8,sq=4680,d=128,ulysses=8,grad=0
      - dtype=bf16,sq=8191,d=128,ring=8,fill=probe
      - dtype=bf16,b=2,hq=2,sq=4680,d=128,dp=2,ring=2,ulysses=2,grad=0,fill=rising

  - name: cross
    catches: text or image keys that are sharded, or whose padding is not hidden
    cases:
      - dtype=bf16,hq=4,sq=6240,skv=512,d=128,ulysses=4,kv=replicated
      - dtype=bf16,hq=4,sq=7800,skv=384,d=128,kvlens=257,ring=2,ulysses=4,kv=replicated,fill=negative
