# Label an issue "agent", and get a pull request. docs/ci.md says what to set up.
name: From an issue to a pull request
on:
  issues:
    types: [labeled]

permissions: {}

jobs:
  # This job has the model's key and the signing key, and cannot write to the repository.
  work:
    if: github.event.label.name == 'agent'
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      patch: ${{ steps.agent.outputs.patch }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - env:
          SIGN_KEY: ${{ secrets.SANDBOXRUN_SIGN_KEY }}
        run: (umask 077 && printf '%s\n' "$SIGN_KEY" >"$RUNNER_TEMP/key.pem")
      - id: agent
        uses: sandboxrun/sandboxrun@main
        with:
          prompt: |
            ${{ github.event.issue.title }}

            ${{ github.event.issue.body }}
          api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          policy: sandboxrun.yaml
          args: |
            --copy
            --sign-key=${{ runner.temp }}/key.pem
            --max-budget-usd=5

  # This job can write, and never checks out or runs what the agent wrote.
  propose:
    needs: work
    if: needs.work.outputs.patch != ''
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    env:
      BRANCH: agent/issue-${{ github.event.issue.number }}-${{ github.run_id }}
    steps:
      - run: GOBIN=$HOME/.local/bin go install github.com/sandboxrun/sandboxrun/cmd/sandboxrun@latest
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with:
          name: sandboxrun
          path: ${{ runner.temp }}/run
      - id: push
        env:
          VERIFY_KEY: ${{ vars.SANDBOXRUN_VERIFY_KEY }}
        run: |
          printf '%s\n' "$VERIFY_KEY" >"$RUNNER_TEMP/key.pub"
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
          sandboxrun apply --verify-key "$RUNNER_TEMP/key.pub" --branch "$BRANCH" "$RUNNER_TEMP/run"
          jq -e '.status == "success"' "$RUNNER_TEMP/run/result.json"
          sandboxrun report --verify-key "$RUNNER_TEMP/key.pub" --format markdown "$RUNNER_TEMP/run" >"$RUNNER_TEMP/report.md"
          git push origin "refs/heads/$BRANCH"
      - env:
          GH_TOKEN: ${{ github.token }}
          ISSUE: ${{ github.event.issue.number }}
          TITLE: ${{ github.event.issue.title }}
        run: |
          { printf 'Closes #%s.\n\n' "$ISSUE"; head -c 60000 "$RUNNER_TEMP/report.md"; } |
            gh pr create --head="$BRANCH" --title="$TITLE" --body-file=-
