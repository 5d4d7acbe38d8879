define:
  - &base {dtype: bf16, d: "8"}
  - &sizes [1, 9]
groups:
  - name: all
    cases: [{<<: *base, hq: 2}]
    pairs: [causal=1, "window=3:0"]
    matrix: {sq: *sizes}
    rotate: {fill: [probe, normal]}
    exclude: ["sq=1,causal=1"]
