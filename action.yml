name: sandboxrun
description: Run Claude Code unattended in a sandbox that is proved before it starts, or only prove the sandbox.
branding:
  icon: shield
  color: green

inputs:
  command:
    description: "`run` does a task. `verify` only proves the sandbox, and needs no key."
    default: run
  prompt:
    description: The task, for `run`.
  api-key:
    description: The model's key. It stays outside the sandbox. Without it, the step's variables apply, also those for Bedrock, Vertex or Foundry.
  policy:
    description: The policy file. Without it the defaults hold.
  workdir:
    description: The directory to work in.
    default: .
  image:
    description: The sandbox's image.
  gate:
    description: A command that must pass, inside the sandbox, for the run to succeed.
  args:
    description: More flags, one to a line, such as `--max-turns=20`. No shell reads them, so do not quote.
  artifact:
    description: The name under which the run's directory is kept. Empty keeps nothing.
    default: sandboxrun
  cache:
    description: Keep the CLI, the image, packages and set-up snapshots between jobs, in GitHub's cache. `false` keeps nothing.
    default: "true"
  binary:
    description: A sandboxrun that is already installed. Without it, this action's source is built with the runner's Go.

outputs:
  status:
    description: The run's status, or the verdict (`pass` or `fail`) of `verify`. It is `error` if no result was recorded.
    value: ${{ steps.summary.outputs.status }}
  cost:
    description: The cost in US dollars.
    value: ${{ steps.summary.outputs.cost }}
  patch:
    description: The path of changes.patch. Empty if the run changed nothing.
    value: ${{ steps.summary.outputs.patch }}
  directory:
    description: The run's directory, with report.html and junit.xml added.
    value: ${{ steps.prepare.outputs.directory }}

# Inputs reach the scripts as variables. An expression in a `run` line would be
# pasted into the shell's source, where an issue's title could run commands.
runs:
  using: composite
  steps:
    - id: prepare
      name: Prepare sandboxrun
      shell: bash
      env:
        INPUT_BINARY: ${{ inputs.binary }}
        INPUT_CACHE: ${{ inputs.cache }}
        INPUT_SETTINGS: ${{ inputs.workdir }} ${{ inputs.policy }} ${{ inputs.image }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action/prepare.sh"

    - id: restore
      name: Restore the cache
      if: always() && steps.prepare.outputs.cache != ''
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.prepare.outputs.cache }}
        key: ${{ steps.prepare.outputs.cache-prefix }}
        restore-keys: ${{ steps.prepare.outputs.cache-prefix }}

    - name: Load the kept images
      if: always() && steps.restore.outputs.cache-matched-key != ''
      shell: bash
      env:
        CACHE: ${{ steps.prepare.outputs.cache }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action/cache.sh" load

    - id: run
      name: Run in the sandbox
      shell: bash
      env:
        BINARY: ${{ steps.prepare.outputs.binary }}
        DIRECTORY: ${{ steps.prepare.outputs.directory }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_API_KEY: ${{ inputs.api-key }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_WORKDIR: ${{ inputs.workdir }}
        INPUT_IMAGE: ${{ inputs.image }}
        INPUT_GATE: ${{ inputs.gate }}
        INPUT_ARGS: ${{ inputs.args }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action/run.sh"

    - id: summary
      name: Write the summary
      if: always()
      shell: bash
      env:
        BINARY: ${{ steps.prepare.outputs.binary }}
        DIRECTORY: ${{ steps.prepare.outputs.directory }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action/summary.sh"

    - id: pack
      name: Pack the cache
      if: always() && steps.prepare.outputs.cache != ''
      continue-on-error: true
      shell: bash
      env:
        BINARY: ${{ steps.prepare.outputs.binary }}
        CACHE: ${{ steps.prepare.outputs.cache }}
        PREFIX: ${{ steps.prepare.outputs.cache-prefix }}
        RESTORED: ${{ steps.restore.outputs.cache-matched-key }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action/cache.sh" pack

    - name: Save the cache
      if: always() && steps.pack.outputs.key != ''
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.prepare.outputs.cache }}
        key: ${{ steps.pack.outputs.key }}

    - name: Keep the run's directory
      if: always() && inputs.artifact != '' && steps.prepare.outputs.directory != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.prepare.outputs.directory }}
        if-no-files-found: ignore
        # Most of what a run puts in quarantine is a dotfile.
        include-hidden-files: true
