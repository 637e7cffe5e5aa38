# Generated from src/api.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: certificaterevocationrequests.nvca-webhook.io
spec:
  group: nvca-webhook.io
  names:
    kind: CertificateRevocationRequest
    plural: certificaterevocationrequests
    shortNames:
    - crr
    singular: certificaterevocationrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.signerClass
      name: Signer
      type: string
    - jsonPath: .status.conditions[?(@.type=="PreviousCertificatesRevoked")].status
      name: Revoked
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
          Asks nvca-webhook to replace every CA that is published now, and never to trust
          one of them again.
        properties:
          spec:
            properties:
              signerClass:
                description: Whose certificates to revoke.
                enum:
                - serving-ca
                type: string
                x-kubernetes-validations:
                - message: signerClass is immutable
                  rule: self == oldSelf
            required:
            - signerClass
            type: object
          status:
            nullable: true
            properties:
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
              revocationTimestamp:
                description: When the request was taken up.
                format: date-time
                nullable: true
                type: string
              revokedKeys:
                default: []
                description: The SHA-256 of the public key of each CA that it revokes.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: CertificateRevocationRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
