# For Sigstore's policy-controller: admits Mooring's image only if this
# repository's release workflow signed it, on a version tag. It applies in
# namespaces labelled policy.sigstore.dev/include=true.
# See https://github.com/mooring-dev/mooring/blob/main/docs/releasing.md
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: mooring
spec:
  images:
    - glob: "ghcr.io/mooring-dev/mooring:*"
    - glob: "ghcr.io/mooring-dev/mooring@*"
  authorities:
    - keyless:
        url: https://fulcio.sigstore.dev
        identities:
          - issuer: https://token.actions.githubusercontent.com
            subjectRegExp: '^https://github\.com/mooring-dev/mooring/\.github/workflows/release\.yaml@refs/tags/v[^/]+$'
      ctlog:
        url: https://rekor.sigstore.dev
