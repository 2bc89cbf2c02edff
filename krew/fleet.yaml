# The template of the krew manifest. render.sh fills it in and appends the platforms.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: fleet
spec:
  version: v@VERSION@
  homepage: "@HOMEPAGE@"
  shortDescription: Join member clusters to a hub and detach them
  description: |
    Keeps the credentials of member clusters on a hub cluster, as KubeVela's
    cluster Secrets or through Open Cluster Management. Joins, lists, probes,
    renames and detaches members, one or hundreds at a time, and installs an
    admission webhook that holds every other writer to the same rules.
  caveats: |
    For tab completion, link the plugin under a second name on your PATH:
      cd "${KREW_ROOT:-$HOME/.krew}/bin" && ln -s kubectl-fleet kubectl_complete-fleet
  platforms:
