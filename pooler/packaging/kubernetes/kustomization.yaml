# kubectl apply --kustomize this folder, after making the Secret that docs/kubernetes.md describes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - services.yaml
  - disruption-budget.yaml
images:
  - name: pgshoal
    newName: registry.example/pgshoal # Where you have pushed the image.
    newTag: 0.1.0
configMapGenerator:
  - name: pgshoal
    files: [pgshoal.toml, start.sh]
    options:
      # A new name would restart every pod, and close its clients, where a reload is enough.
      disableNameSuffixHash: true
