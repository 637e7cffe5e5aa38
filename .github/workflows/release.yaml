# The repository variable REGISTRY names the OCI registry's host. GitHub's own takes the workflow's token;
# for another, set the secrets REGISTRY_USER and REGISTRY_TOKEN.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  binaries:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The binaries need the glibc that they were linked with, and this one is older than the runner's.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag matches every version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qx "version = \"$version\"" Cargo.toml
          for chart in charts/*/Chart.yaml; do grep -qx "version: $version" "$chart"; done
          for chart in charts/nvca-*/Chart.yaml; do grep -qx "appVersion: $version" "$chart"; done
      - run: cargo install --locked cargo-auditable@0.7.7 && cargo auditable build --locked --release
      - run: target/release/nvca-webhook check examples/function.yaml
      - run: tar -czf "nvca-webhook-$GITHUB_REF_NAME-linux-$(uname -m).tar.gz" LICENSE -C target/release nvca-webhook
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.runner }}
          path: "*.tar.gz"

  # For authors of charts, who run `check` on their laptops.
  macos:
    strategy:
      matrix:
        include:
          - {target: aarch64-apple-darwin, machine: arm64}
          - {target: x86_64-apple-darwin, machine: x86_64}
    runs-on: macos-15
    env:
      TARGET: ${{ matrix.target }}
      MACHINE: ${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install && rustup target add "$TARGET"
      - run: cargo install --locked cargo-auditable@0.7.7 && cargo auditable build --locked --release --target "$TARGET"
      - if: matrix.machine == 'arm64'
        run: '"target/$TARGET/release/nvca-webhook" check examples/function.yaml'
      - run: tar -czf "nvca-webhook-$GITHUB_REF_NAME-macos-$MACHINE.tar.gz" LICENSE -C "target/$TARGET/release" nvca-webhook
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.target }}
          path: "*.tar.gz"

  install:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          # Cargo cannot install from a shallow clone.
          fetch-depth: 0
      - run: rustup toolchain install
      - run: tests/install

  # Each on a machine of its own kind: under emulation the build takes hours, and a run proves less.
  images:
    needs: [binaries, macos, install]
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, machine: amd64}
          - {runner: ubuntu-24.04-arm, machine: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      MACHINE: ${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v4
      - name: Name the image
        run: echo "IMAGE=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY_OWNER,,}/nvca-webhook" >> "$GITHUB_ENV"
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      # It gets no tag until both have run.
      - id: image
        uses: docker/build-push-action@v6
        with:
          sbom: true
          outputs: type=image,name=${{ env.IMAGE }},push-by-digest=true,name-canonical=true,push=true
      - name: Run what was pushed, under both of its names
        run: |
          docker run --rm "$IMAGE@$DIGEST" /usr/bin/webhook-server --version | grep -F "${GITHUB_REF_NAME#v}"
          docker run --rm -i "$IMAGE@$DIGEST" /usr/bin/nvca-webhook check - < examples/function.yaml
          echo "$IMAGE@$DIGEST" > "$MACHINE"
        env:
          DIGEST: ${{ steps.image.outputs.digest }}
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.machine }}
          path: ${{ matrix.machine }}

  publish:
    needs: [images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - name: Name the artifacts
        run: |
          echo "BASE=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY_OWNER,,}" >> "$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
      - uses: docker/setup-buildx-action@v3
      - uses: sigstore/cosign-installer@v3
      - uses: azure/setup-helm@v4
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      - uses: actions/download-artifact@v4
        with:
          path: images
          pattern: image-*
          merge-multiple: true
      - name: Tag the two images as one, and sign it
        run: |
          docker buildx imagetools create --tag "$BASE/nvca-webhook:$VERSION" "$(cat images/amd64)" "$(cat images/arm64)"
          digest=$(docker buildx imagetools inspect "$BASE/nvca-webhook:$VERSION" --format '{{json .Manifest}}' | jq -r .digest)
          cosign sign --yes --recursive "$BASE/nvca-webhook@$digest"
      - name: Push the charts
        run: |
          sed -i "s|^  repository: nvca-webhook$|  repository: $BASE/nvca-webhook|" charts/nvca-*/values.yaml
          helm package charts/* --destination dist
          for chart in dist/*.tgz; do helm push "$chart" "oci://$BASE/charts"; done
      - name: Render the shield for those without Helm
        run: |
          for mode in refuse rewrite; do
            helm template nvca-shield charts/nvca-shield --set "mode=$mode" > "dist/nvca-shield-$mode.yaml"
          done
      - uses: actions/download-artifact@v4
        with:
          path: dist
          pattern: binary-*
          merge-multiple: true
      - name: Publish the binaries
        run: |
          (cd dist && sha256sum -- *gz *.yaml > SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
