# Generated from src/api.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: admissionservers.nvca-webhook.io
spec:
  group: nvca-webhook.io
  names:
    kind: AdmissionServer
    plural: admissionservers
    singular: admissionserver
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.source
      name: Source
      type: string
    - jsonPath: .status.certificateNotAfter
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.status=="False")].message
      name: Waiting for
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The health of one installation of nvca-webhook. The server keeps it; it has no
          settings.
        properties:
          spec:
            type: object
          status:
            nullable: true
            properties:
              caNotAfter:
                description: When the first of their CAs ends.
                format: date-time
                nullable: true
                type: string
              certificateNotAfter:
                description: When the first of the served certificates ends.
                format: date-time
                nullable: true
                type: string
              conditions:
                default: []
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              proxy:
                nullable: true
                properties:
                  httpProxy:
                    description: Without its credentials.
                    nullable: true
                    type: string
                  httpsProxy:
                    description: Without its credentials.
                    nullable: true
                    type: string
                  namespaces:
                    description: How many namespaces are picked.
                    format: int64
                    type: integer
                  outdatedPods:
                    description: How many running pods started under other settings.
                    format: int64
                    type: integer
                  settings:
                    description: >-
                      Names the present settings. Pods carry it in the annotation
                      nvca-webhook.io/proxy-settings.
                    type: string
                  warnings:
                    default: []
                    items:
                      type: string
                    type: array
                required:
                - namespaces
                - outdatedPods
                - settings
                type: object
              replicas:
                default: []
                items:
                  properties:
                    caKeys:
                      default: []
                      description: The SHA-256 of the public key of each CA that the certificate verifies against.
                      items:
                        type: string
                      type: array
                    issuer:
                      description: The issuer of the certificate that it serves.
                      nullable: true
                      type: string
                    message:
                      description: What the replica waits for.
                      nullable: true
                      type: string
                    name:
                      type: string
                    notAfter:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    ready:
                      type: boolean
                    source:
                      type: string
                  required:
                  - name
                  - ready
                  - source
                  type: object
                type: array
              source:
                default: ""
                description: "Where the certificate comes from: files, secret, managed or cert-manager."
                type: string
            type: object
        required:
        - spec
        title: AdmissionServer
        type: object
    served: true
    storage: true
    subresources:
      status: {}
