name: attncheck
description: Judge an attention kernel, and show each kind of failure on the pull request.

inputs:
  kernel:
    description: >-
      What to give --kernel, such as attention.py:flash_attn_func. With no kernel, the action only
      installs attncheck.
  suite:
    description: A bundled suite, or the path of a YAML file. The default is auto.
  known-failures:
    description: The path of a file of the failures to expect.
  arguments:
    description: More options for `attncheck run`, quoted as in a shell.
  source:
    description: >-
      The file that failures are shown on. By default it is the kernel's own, if that is in Python.
  wheel:
    description: >-
      The path or URL of an attncheck wheel to install. Without it, an attncheck that is on the
      PATH is used, or else this action's own source is built, which needs Debian or Ubuntu.
  out:
    description: The folder for the reports.
    default: attncheck-results
  artifact:
    description: The name under which that folder is uploaded. An empty name uploads nothing.
    default: attncheck-results

outputs:
  passed:
    description: How many cases passed.
    value: ${{ steps.judge.outputs.passed }}
  failed:
    description: How many cases failed.
    value: ${{ steps.judge.outputs.failed }}
  skipped:
    description: How many cases were skipped.
    value: ${{ steps.judge.outputs.skipped }}

# Inputs reach the scripts only as variables, so that none can become a command.
runs:
  using: composite
  steps:
    - name: Install attncheck
      id: install
      shell: bash
      env:
        INPUT_WHEEL: ${{ inputs.wheel }}
        SELECTION: ${{ inputs.kernel }} ${{ inputs.suite }} ${{ inputs.arguments }}
      run: '"$GITHUB_ACTION_PATH/action/install"'
    # A stale golden is never used, so the key only decides when the folder is saved again.
    - name: Restore the goldens
      if: inputs.kernel != ''
      uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/attncheck-goldens
        key: attncheck-${{ steps.install.outputs.key }}
    - name: Judge the kernel
      id: judge
      if: inputs.kernel != ''
      shell: bash
      env:
        ATTNCHECK_CACHE: ${{ runner.temp }}/attncheck-goldens
        INPUT_KERNEL: ${{ inputs.kernel }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_KNOWN_FAILURES: ${{ inputs.known-failures }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_SOURCE: ${{ inputs.source }}
        INPUT_OUT: ${{ inputs.out }}
      run: python3 "$GITHUB_ACTION_PATH/action/judge.py"
    - name: Upload the reports
      if: always() && inputs.kernel != '' && inputs.artifact != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: |
          ${{ inputs.out }}
          !${{ inputs.out }}/*/*.h5
