apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target:
      kind: Deployment
      name: fleet-controllers
    # The Secret is optional so that its absence is an error in the log, not a Pod that never starts.
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=kcp
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts
        value:
          - name: kcp
            mountPath: /etc/fleet/kcp
            readOnly: true
      - op: add
        path: /spec/template/spec/volumes
        value:
          - name: kcp
            secret:
              secretName: fleet-kcp
              optional: true
