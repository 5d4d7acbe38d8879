# For a repository that has its plugin in kernel.c. Replace OWNER with the GitHub account that holds
# your copy of attncheck.
name: attention
on: [push, pull_request]

jobs:
  attncheck:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      # With no kernel, the action only installs attncheck, and with it kernel.h.
      - uses: OWNER/attncheck@main
      - run: cc -O2 -shared -fPIC -I "$(attncheck --include-dir)" kernel.c -o kernel.so -lm
      - uses: OWNER/attncheck@main
        with:
          kernel: ./kernel.so
          source: kernel.c
