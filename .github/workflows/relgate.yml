# One job builds the wheel, one freezes the plan, a matrix runs its shards, and a last job always judges.
# Once the repository variables AWS_ROLE_ARN and AWS_REGION are set, a tag is tested on AWS.
name: release gate

on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      backend:
        description: Where the training jobs run
        type: choice
        options: [local, aws]
        default: local

permissions:
  contents: read
  id-token: write

env:
  RELGATE: "."
  BACKEND: ${{ inputs.backend || vars.AWS_ROLE_ARN && 'aws' || 'local' }}

defaults:
  run:
    shell: bash

jobs:
  # This builds nothing unless gate.toml has [candidate]. All later jobs get the very file that it builds.
  build:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    outputs:
      folder: ${{ steps.candidate.outputs.folder }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # A version may come from the tags.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$RELGATE"
      - id: candidate
        run: |
          folder=$(relgate plan --wheel-folder)
          echo "folder=$folder" >> "$GITHUB_OUTPUT"
      - name: Build the wheel
        if: steps.candidate.outputs.folder
        env:
          WHEELS: ${{ steps.candidate.outputs.folder }}
        run: |
          pip install build
          python -m build --wheel --outdir "$WHEELS"
      - if: steps.candidate.outputs.folder
        uses: actions/upload-artifact@v6
        with:
          name: wheels
          path: ${{ steps.candidate.outputs.folder }}/*.whl
          if-no-files-found: error
          overwrite: true

  plan:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      actions: read # The baseline is an artifact of an earlier run.
      contents: read
      id-token: write
    env:
      WHEELS: ${{ needs.build.outputs.folder }}
    outputs:
      limited: ${{ steps.plan.outputs.limited }}
      unlimited: ${{ steps.plan.outputs.unlimited }}
      run: ${{ steps.plan.outputs.run }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$RELGATE"
      - if: env.WHEELS
        uses: actions/download-artifact@v7
        with:
          name: wheels
          path: ${{ env.WHEELS }}
      - if: env.BACKEND == 'aws'
        uses: aws-actions/configure-aws-credentials@v6
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      - id: baseline
        name: Find the newest baseline that this repository has kept, unless gate.toml names one
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if grep -q '^baseline *=' gate.toml; then exit 0; fi
          kept=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=baseline.$BACKEND")
          ours='.artifacts[] | select(.expired | not).workflow_run | select(.head_repository_id == .repository_id)'
          run=$(jq "[$ours | .id] | max // empty" <<< "$kept")
          echo "run=$run" >> "$GITHUB_OUTPUT"
      - if: steps.baseline.outputs.run
        uses: actions/download-artifact@v7
        with:
          name: baseline.${{ env.BACKEND }}
          path: reports/baseline
          run-id: ${{ steps.baseline.outputs.run }}
          github-token: ${{ github.token }}
      - id: plan
        env:
          BASELINE: ${{ steps.baseline.outputs.run && 'reports/baseline' || '' }}
        run: |
          options=(--backend "$BACKEND" ${BASELINE:+--baseline "$BASELINE"})
          matrix=$(relgate plan "${options[@]}" --out "$RUNNER_TEMP/plan.json" --matrix)
          run=$(jq -r .run_id "$RUNNER_TEMP/plan.json")
          limited=$(jq -c '.include |= map(select(.limited)) | select(.include != [])' <<< "$matrix")
          unlimited=$(jq -c '.include |= map(select(.limited | not)) | select(.include != [])' <<< "$matrix")
          printf 'limited=%s\nunlimited=%s\nrun=%s\n' "$limited" "$unlimited" "$run" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ steps.plan.outputs.run }}.plan
          path: ${{ runner.temp }}/plan.json

  shard:
    name: ${{ matrix.name }}
    needs: [build, plan]
    if: needs.plan.outputs.unlimited
    runs-on: ubuntu-24.04
    continue-on-error: ${{ !matrix.blocking }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.unlimited) }}
    env: &shard-env
      RUN: ${{ needs.plan.outputs.run }}
      SHARD: ${{ matrix.name }}
      SUITE: ${{ matrix.suite }}
      GATE_ENV: ${{ matrix.env }}
      REGION: ${{ matrix.region }}
      WHEELS: ${{ needs.build.outputs.folder }}
    steps: &shard-steps
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$RELGATE"
      - if: env.WHEELS
        uses: actions/download-artifact@v7
        with:
          name: wheels
          path: ${{ env.WHEELS }}
      - name: Let local jobs have namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: actions/download-artifact@v7
        with:
          name: ${{ env.RUN }}.plan
          path: reports/${{ env.RUN }}
      - name: Fetch this job's earlier attempts, so that the new one vouches for them
        uses: actions/download-artifact@v7
        with:
          pattern: ${{ env.RUN }}.${{ env.SHARD }}.attempt-*
          merge-multiple: true
          path: reports/${{ env.RUN }}
      - if: env.BACKEND == 'aws'
        uses: aws-actions/configure-aws-credentials@v6
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          role-duration-seconds: 21600
      # With exec, the signal that cancels the job reaches the gate and not only the shell.
      - run: exec nox -s "$SUITE" -- --plan "reports/$RUN/plan.json" --env "$GATE_ENV" --region "$REGION"
      - name: Mark this attempt, so that the verdict knows that its upload has arrived
        if: always()
        run: mkdir -p "reports/$RUN/attempts" && touch "reports/$RUN/attempts/$SHARD.$GITHUB_RUN_ATTEMPT"
      # This comes before the sweep, because a job that was cancelled has only 5 minutes.
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: ${{ env.RUN }}.${{ env.SHARD }}.attempt-${{ github.run_attempt }}
          path: |
            reports/${{ env.RUN }}/plan.json
            reports/${{ env.RUN }}/attempts
            reports/${{ env.RUN }}/launched
            reports/${{ env.RUN }}/shards
            reports/${{ env.RUN }}/local
      - &log-in-again
        if: always() && env.BACKEND == 'aws'
        continue-on-error: true
        uses: aws-actions/configure-aws-credentials@v6
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          unset-current-credentials: true
      - if: always() && env.BACKEND == 'aws'
        continue-on-error: true # The verdict names any job of the run that is left.
        run: relgate sweep "$RUN" --shard "$SHARD"

  # These shards share a quota that is too small for all of them at once.
  limited-shard:
    name: ${{ matrix.name }}
    needs: [build, plan]
    if: needs.plan.outputs.limited
    runs-on: ubuntu-24.04
    continue-on-error: ${{ !matrix.blocking }}
    strategy:
      fail-fast: false
      max-parallel: ${{ fromJSON(needs.plan.outputs.limited).include[0].max_parallel }}
      matrix: ${{ fromJSON(needs.plan.outputs.limited) }}
    env: *shard-env
    steps: *shard-steps

  verdict:
    if: always()
    needs: [build, plan, shard, limited-shard]
    runs-on: ubuntu-24.04
    env:
      RUN: ${{ needs.plan.outputs.run || 'no-plan' }}
      WHEELS: ${{ needs.build.outputs.folder }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$RELGATE"
      - uses: actions/download-artifact@v7
        with:
          pattern: ${{ env.RUN }}.*
          merge-multiple: true
          path: reports/${{ env.RUN }}
      - *log-in-again
      - if: always() && env.BACKEND == 'aws'
        continue-on-error: true
        timeout-minutes: 3
        run: relgate sweep "$RUN"
      - name: Record that a shard did not succeed, since its upload may not have arrived
        if: always()
        env:
          RESULTS: ${{ needs.shard.result }} ${{ needs.limited-shard.result }}
        run: if [[ $RESULTS =~ failure|cancelled ]]; then touch "reports/$RUN/ci-job-failed"; fi
      - if: always()
        run: nox -s verdict -- "reports/$RUN"
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: verdict.${{ env.RUN }}.attempt-${{ github.run_attempt }}
          path: reports/${{ env.RUN }}
      - if: env.WHEELS
        uses: actions/download-artifact@v7
        with:
          name: wheels
          path: ${{ env.WHEELS }}
      # To promote, add a job that needs this one and publishes the artifact "wheels".
      - name: Verify the commit and the wheel that was built
        run: |
          wheels=()
          for wheel in ${WHEELS:+"$WHEELS"/*.whl}; do wheels+=(--wheel "$wheel"); done
          relgate verify "reports/$RUN" --backend "$BACKEND" --commit "$GITHUB_SHA" "${wheels[@]}"
      - name: Keep a release's GO as the baseline of the next
        if: github.ref_type == 'tag'
        uses: actions/upload-artifact@v6
        with:
          name: baseline.${{ env.BACKEND }}
          path: |
            reports/${{ env.RUN }}/plan.json
            reports/${{ env.RUN }}/verdict.json
          overwrite: true
