# Written by `wainwright workflow`. Edit its configuration, and run it again.
# No job here restores a cache, so that no other run can alter what is published.
name: Release

on:
  push:
    tags: ["v*"]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: The reason to publish in spite of what the benchmarks found
        type: string

permissions:
  contents: read

concurrency:
  group: release-${{ github.ref }}

jobs:
  build:
    name: build-${{ matrix.cell }}
    strategy:
      fail-fast: false
      matrix:
        cell: [cp311-cpu, cp311-cuda12.9, cp311-cuda13.0, cp312-cpu, cp312-cuda12.9, cp312-cuda13.0, cp313-cpu, cp313-cuda12.9, cp313-cuda13.0, cp314-cpu, cp314-cuda12.9, cp314-cuda13.0, cp315-cpu, cp315-cuda12.9, cp315-cuda13.0]
    runs-on: [ubuntu-24.04]
    timeout-minutes: 250
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2147483647 # All of its history. With 0, every branch would come too.
          fetch-tags: true
      - uses: ./.github/actions/wainwright # zizmor: ignore[self-repository]
        with:
          job: build-${{ matrix.cell }}
          needs: "{report,files}-build-${{ matrix.cell }}-attempt-*"
        env:
          WAINWRIGHT_BUILDER: docker
          WAINWRIGHT_CACHE_DIR: ${{ runner.temp }}/cache

  test:
    name: test-${{ matrix.cell }}
    needs: [build]
    if: ${{ !cancelled() && needs.build.result != 'skipped' }}
    strategy:
      fail-fast: false
      matrix:
        cell: [cp311-cpu, cp311-cuda12.9, cp311-cuda13.0, cp312-cpu, cp312-cuda12.9, cp312-cuda13.0, cp313-cpu, cp313-cuda12.9, cp313-cuda13.0, cp314-cpu, cp314-cuda12.9, cp314-cuda13.0, cp315-cpu, cp315-cuda12.9, cp315-cuda13.0]
    runs-on: [ubuntu-24.04]
    timeout-minutes: 70
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2147483647 # All of its history. With 0, every branch would come too.
          fetch-tags: true
      - uses: ./.github/actions/wainwright # zizmor: ignore[self-repository]
        with:
          job: test-${{ matrix.cell }}
          needs: "{report,files}-build-${{ matrix.cell }}-attempt-*"
        env:
          WAINWRIGHT_BUILDER: docker
          WAINWRIGHT_CACHE_DIR: ${{ runner.temp }}/cache

  bench:
    name: bench-cp313-cpu
    needs: [build]
    if: ${{ !cancelled() && needs.build.result != 'skipped' }}
    runs-on: [ubuntu-24.04]
    timeout-minutes: 70
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2147483647 # All of its history. With 0, every branch would come too.
          fetch-tags: true
      - uses: ./.github/actions/wainwright # zizmor: ignore[self-repository]
        with:
          job: bench-cp313-cpu
          needs: "{report,files}-build-cp313-cpu-attempt-*"
        env:
          WAINWRIGHT_BUILDER: docker
          WAINWRIGHT_CACHE_DIR: ${{ runner.temp }}/cache
          WAINWRIGHT_ACCEPT: ${{ inputs.accept }}
          WAINWRIGHT_SITE: git+${{ github.server_url }}/${{ github.repository }}@wheels
          GH_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.helper
          GIT_CONFIG_VALUE_0: "!gh auth git-credential"

  sdist:
    name: sdist
    if: ${{ github.ref_type == 'tag' }}
    runs-on: [ubuntu-24.04]
    timeout-minutes: 250
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2147483647 # All of its history. With 0, every branch would come too.
          fetch-tags: true
      - uses: ./.github/actions/wainwright # zizmor: ignore[self-repository]
        with:
          job: sdist
        env:
          WAINWRIGHT_BUILDER: docker
          WAINWRIGHT_CACHE_DIR: ${{ runner.temp }}/cache

  lint:
    name: lint
    if: ${{ github.ref_type == 'tag' }}
    runs-on: [ubuntu-24.04]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2147483647 # All of its history. With 0, every branch would come too.
          fetch-tags: true
      - uses: ./.github/actions/wainwright # zizmor: ignore[self-repository]
        with:
          job: lint
        env:
          WAINWRIGHT_CACHE_DIR: ${{ runner.temp }}/cache

  tests:
    name: tests
    if: ${{ github.ref_type == 'tag' }}
    runs-on: [ubuntu-24.04]
    timeout-minutes: 70
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2147483647 # All of its history. With 0, every branch would come too.
          fetch-tags: true
      - uses: ./.github/actions/wainwright # zizmor: ignore[self-repository]
        with:
          job: tests
        env:
          WAINWRIGHT_CACHE_DIR: ${{ runner.temp }}/cache

  publish:
    name: publish
    needs: [build, test, bench, sdist, lint, tests]
    # What only a stable release requires is skipped on a branch.
    if: >-
      !cancelled() && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled')
      && (github.ref_type == 'tag' || github.ref_name == 'main')
    runs-on: [ubuntu-24.04]
    timeout-minutes: 360
    environment: ${{ github.ref_type == 'tag' && 'stable' || 'dev' }}
    permissions:
      contents: write # For the site's branch, or the releases that keep its files.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2147483647 # All of its history. With 0, every branch would come too.
          fetch-tags: true
      - uses: ./.github/actions/wainwright # zizmor: ignore[self-repository]
        with:
          needs: "{report,files}-*"
      - name: Publish and verify
        env:
          WAINWRIGHT_CACHE_DIR: ${{ runner.temp }}/cache
          CHANNEL: ${{ github.ref_type == 'tag' && 'stable' || 'dev' }}
          WAINWRIGHT_SITE: git+${{ github.server_url }}/${{ github.repository }}@wheels
          WAINWRIGHT_FILES: ${{ github.event.repository.private && 'site' || format('releases+{0}/{1}', github.server_url, github.repository) }} # pip cannot sign in.
          GH_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.helper
          GIT_CONFIG_VALUE_0: "!gh auth git-credential"
        run: wainwright promote --channel "$CHANNEL" --needs-from "$RUNNER_TEMP/needs"

  pages:
    name: pages
    needs: [publish]
    if: ${{ !cancelled() && needs.publish.result == 'success' && !github.event.repository.private }} # Pages is public.
    runs-on: [ubuntu-24.04]
    timeout-minutes: 30
    concurrency: pages
    environment: github-pages
    permissions:
      contents: read
      pages: write # To deploy.
      id-token: write # To show Pages which run that is.
    outputs: { url: "${{ steps.pages.outputs.base_url }}" }
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false, ref: wheels }
      - id: pages
        uses: actions/configure-pages@45bfe0192ca1faeb007ade9deae92b16b8254a0d # v6.0.0
      - id: upload
        uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with: { path: ., name: "pages-${{ github.run_attempt }}" }
      - name: Deploy # deploy-pages would skip a second run on one commit. This goes by the site's.
        env: { URL: "${{ steps.pages.outputs.base_url }}", ARTIFACT: "${{ steps.upload.outputs.artifact_id }}", GH_TOKEN: "${{ github.token }}" }
        run: |
          status() { curl -sSL --retry 3 -o /dev/null -w '%{http_code}' "$URL/$1"; }
          test "$(status)" = 404 || test "$(status rendered.json)" = 200 ||
            { echo "::error::$URL shows another site. Unpublish it, or set pages = false under [ci]."; exit 1; }
          oidc=$(curl -fsS -H "Authorization: Bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN" "$ACTIONS_ID_TOKEN_REQUEST_URL" | jq -er .value)
          gh api "repos/$GITHUB_REPOSITORY/pages/deployments" -F artifact_id="$ARTIFACT" -f oidc_token="$oidc" -f pages_build_version="$(git rev-parse HEAD)"
          until curl -fsL "$URL/rendered.json" | cmp -s - rendered.json; do sleep 10; done

  verify:
    name: verify
    needs: [pages]
    if: ${{ !cancelled() && needs.pages.result == 'success' }}
    runs-on: [ubuntu-24.04]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/wainwright # zizmor: ignore[self-repository]
      - env:
          URL: ${{ needs.pages.outputs.url }}
        run: wainwright verify "$URL" --skip old-files --skip matrix
