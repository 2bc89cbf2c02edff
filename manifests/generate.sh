#!/bin/sh
# Writes the objects of the kustomize base and components from the chart, which is their source.
# Only the kustomization.yaml files are written by hand. HELM names the program.
set -eu
cd "$(dirname "$0")"

# render FILE TEMPLATE [CONTROLLER]
render() {
  text=$("${HELM:-helm}" template fleet chart --show-only "templates/$2" \
    --set "image.repository=fleet-webhook${3:+,controllers={$3\}}")
  {
    echo "# Generated from chart/templates/$2 by generate.sh. Edit that."
    # What only Helm needs goes. So do the image's tag, which the user sets, and the flag of the
    # controller, which its component adds.
    printf '%s\n' "$text" | sed -E -e '1d' -e '/^# Source: /d' -e '/^ *$/d' \
      -e '/For Helm alone/,/^ {0,2}[a-z]/{/^    /d;/For Helm alone/d;}' \
      -e 's/"(fleet-webhook):v[^"]*"/\1/' -e '/- --controllers=/d'
  } >"$1"
}

for file in namespace policy rbac rbac-users deployment webhooks; do
  render "$file.yaml" "$file.yaml"
done
for file in rbac deployment; do
  render "components/controllers/$file.yaml" "controllers/$file.yaml" health
done
for folder in components/*; do
  name=${folder#*/}
  [ "$name" = controllers ] || render "$folder/rbac.yaml" "controllers/$name.yaml" "$name"
done
cp chart/files/gitops-crd.yaml components/gitops/crd.yaml
