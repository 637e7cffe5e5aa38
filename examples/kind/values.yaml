# The quick start's values. kind has no NVCA, so this release serves NVCA's rules itself, and the guard too.
image: {tag: dev}
nvcaRoutes: {enabled: true}
guard: {mode: enforce}
