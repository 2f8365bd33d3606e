# Adds epsilond, with its budgets in PostgreSQL, to each workload annotated
# `epsilond/sidecar: "true"`. The key `ledger` of the Secret `epsilond` holds the database's URL.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components: [../sidecar]
resources: [parts.yaml]

# Replacements, because a merge patch would move epsilond ahead of a database proxy that it needs.
# ../sidecar/kustomization.yaml explains the patterns.
replacements:
  - source: {name: epsilond-ledger-parts, fieldPath: spec.containers.0.env.0}
    targets:
      - &workloads
        select: {annotationSelector: epsilond/sidecar=true}
        reject: [{kind: CronJob}]
        options: {create: true}
        fieldPaths:
          - spec.template.spec.initContainers.[name=^["']?epsilond["']?(\s|$)|<new>].env.[name=^["']?EPSILOND_LEDGER["']?(\s|$)|<new>]
      - &cronJobs
        select: {annotationSelector: epsilond/sidecar=true, kind: CronJob}
        options: {create: true}
        fieldPaths:
          - spec.jobTemplate.spec.template.spec.initContainers.[name=^["']?epsilond["']?(\s|$)|<new>].env.[name=^["']?EPSILOND_LEDGER["']?(\s|$)|<new>]
  - source: {name: epsilond-ledger-parts, fieldPath: spec.containers.0.env.1}
    targets:
      - <<: *workloads
        fieldPaths:
          - spec.template.spec.initContainers.[name=^["']?epsilond["']?(\s|$)|<new>].env.[name=^["']?EPSILOND_REQUIRE_BUDGET["']?(\s|$)|<new>]
      - <<: *cronJobs
        fieldPaths:
          - spec.jobTemplate.spec.template.spec.initContainers.[name=^["']?epsilond["']?(\s|$)|<new>].env.[name=^["']?EPSILOND_REQUIRE_BUDGET["']?(\s|$)|<new>]

transformers:
  - |-
    apiVersion: builtin
    kind: PatchTransformer
    metadata: {name: drop-parts}
    patch: '{$patch: delete, apiVersion: v1, kind: Pod, metadata: {name: epsilond-ledger-parts}}'
