description: Each field of a suite.
define:
  - &small {sq: 17, d: 8}
groups:
  - name: matrix
    catches: a change to the format
    matrix: {dtype: [bf16, fp16], heads: ["hq=2,hkv=1", {hq: 1}], rest: *small}
    rotate: {fill: [normal, probe]}
    exclude: ["dtype=fp16,hq=2"]
  - name: pairs
    pairs: [causal=1, "window=3:1", softcap=2]
    rotate: {rest: ["dtype=fp32,sq=9,skv=70,d=4"]}
  - name: cases
    cases: ["dtype=bf16,sq=300,d=8,causal=1,rows=8"]
