# Needs the Prometheus operator: on OpenShift, monitoring for user-defined projects.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: replace-node
resources:
  - scrape.yaml
  - alerts.yaml
