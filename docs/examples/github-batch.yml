name: Batch
on: workflow_dispatch

permissions:
  contents: read

jobs:
  work:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      SHARD: ${{ matrix.shard }}
      SHARDS: ${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: GOBIN=$HOME/.local/bin go install github.com/sandboxrun/sandboxrun/cmd/sandboxrun@latest
      - id: batch
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: sandboxrun batch tasks.yaml --shard "$SHARD/$SHARDS" --out "shard-$SHARD" --batch-budget-usd 10
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}
          path: shard-${{ matrix.shard }}
          include-hidden-files: true

  merge:
    needs: work
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: shard-*
          path: shards
      - run: GOBIN=$HOME/.local/bin go install github.com/sandboxrun/sandboxrun/cmd/sandboxrun@latest
      - id: report
        # With only one artifact there is no directory for each, so look for the summaries.
        run: |
          mapfile -t shards < <(find shards -maxdepth 2 -name summary.json)
          sandboxrun report "${shards[@]}" --format markdown >>"$GITHUB_STEP_SUMMARY"
