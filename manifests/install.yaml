# Code generated from manifests/chart by 'make generate'. DO NOT EDIT.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    controller-gen.kubebuilder.io/version: v0.22.0
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: sites.mooring.dev
spec:
  group: mooring.dev
  names:
    categories:
    - mooring
    kind: Site
    listKind: SiteList
    plural: sites
    singular: site
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.managed
      name: Managed
      type: integer
    - jsonPath: .status.synced
      name: Synced
      type: integer
    - jsonPath: .status.reachable
      name: Reachable
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.connected
      name: Connected
      priority: 1
      type: integer
    - jsonPath: .status.brake.id
      name: Brake
      priority: 1
      type: string
    - jsonPath: .status.image
      name: Image
      priority: 1
      type: string
    - jsonPath: .status.apiServer
      name: API Server
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Site is a group of nodes in one place. Mooring labels them, and runs a
          kube-proxy on those that have no other Service proxy.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: Spec may be empty. It has a default because server-side apply
              leaves null when it removes the last field.
            properties:
              apiServer:
                description: APIServer is the address at which this Site's agents
                  and proxies reach the API server.
                maxLength: 512
                pattern: ^(https://[^\s]+)?$
                type: string
              checks:
                description: Checks overrides the config's switches for this Site.
                properties:
                  dns:
                    description: DNS checks the DNS server that the node's pods use.
                    type: boolean
                  otherNode:
                    description: |-
                      OtherNode checks a Service whose pods are on another node. Switch it off if
                      the Site has no pod network to the rest of the cluster by design.
                    type: boolean
                type: object
              kubeProxy:
                description: KubeProxy overrides the coordinator's flags and config
                  for this Site.
                properties:
                  enabled:
                    description: |-
                      Enabled switches the Site's proxies off when false. True does not override
                      a false in the coordinator's flags or config.
                    type: boolean
                  env:
                    description: Env is added to the proxy's environment, for HTTPS_PROXY
                      and the like.
                    items:
                      description: EnvVar is an environment variable. Its value reaches
                        the proxy as it is written.
                      properties:
                        name:
                          maxLength: 253
                          pattern: ^[-._a-zA-Z][-._a-zA-Z0-9]*$
                          type: string
                        value:
                          maxLength: 8192
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  healthPort:
                    description: |-
                      HealthPort opens the proxy's health port on the node's address. Without it, that port is 10356 on loopback.
                      Load balancers that probe nodes expect 10256.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                    x-kubernetes-validations:
                    - message: '10249 is the metrics port by which the agent knows
                        other proxies: choose another'
                      rule: self != 10249
                  image:
                    description: Image is the full reference of the kube-proxy image.
                    maxLength: 512
                    pattern: ^\S*$
                    type: string
                  imagePullSecrets:
                    description: ImagePullSecrets are Secrets in Mooring's namespace.
                    items:
                      description: SecretReference names a Secret in Mooring's namespace.
                      properties:
                        name:
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  imageRepository:
                    description: ImageRepository is a repository to pull kube-proxy
                      from, with the tag that the cluster uses.
                    maxLength: 384
                    pattern: ^\S*$
                    type: string
                  metricsPort:
                    description: |-
                      MetricsPort is the proxy's metrics port, on loopback. Without it, that port is 10368.
                      Set it if another program on the Site's nodes needs that one.
                    format: int32
                    maximum: 65535
                    minimum: 1024
                    type: integer
                    x-kubernetes-validations:
                    - message: 'that port is the kubelet''s, the agent''s, or one
                        by which the agent tells proxies apart: choose another'
                      rule: '!(self in [10248, 10249, 10250, 10256, 10356, 10359])'
                  mode:
                    description: ProxyMode is kube-proxy's --proxy-mode.
                    enum:
                    - iptables
                    - nftables
                    type: string
                  nodePortAddresses:
                    description: |-
                      NodePortAddresses are ranges of the nodes' own addresses on which NodePorts answer, besides the private
                      ranges. For every address, list 0.0.0.0/0 and ::/0.
                    items:
                      description: CIDR is an address range, such as 10.20.0.0/16
                        or fd00:20::/64.
                      maxLength: 49
                      pattern: ^[0-9a-fA-F:.]+/[0-9]{1,3}$
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                    x-kubernetes-validations:
                    - message: write each range as 203.0.113.0/24 or 2001:db8::/32
                      rule: self.all(r, r.matches('^((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.]|/)){4}(3[0-2]|[12]?[0-9])$|^[0-9a-fA-F]{0,4}(:[0-9a-fA-F]{0,4}){2,7}/(12[0-8]|1[01][0-9]|[1-9]?[0-9])$'))
                  resources:
                    description: Resources replaces the default request of 100m CPU.
                    properties:
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: ResourceList is a set of (resource name, quantity)
                          pairs.
                        maxProperties: 16
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: ResourceList is a set of (resource name, quantity)
                          pairs.
                        maxProperties: 16
                        type: object
                    type: object
                type: object
                x-kubernetes-validations:
                - message: 'metricsPort is the proxy''s health port too: choose another'
                  rule: '!has(self.metricsPort) || self.metricsPort != (has(self.healthPort)
                    ? self.healthPort : 10356)'
              labels:
                additionalProperties:
                  description: SettingValue is the value of a label or a taint that
                    a Site gives to its nodes.
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                description: Labels are kept on the Site's nodes.
                maxProperties: 32
                type: object
                x-kubernetes-validations:
                - message: write each key like tier or example.com/tier
                  rule: self.all(k, k.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                    && !k.matches('^[^/]{254}'))
                - message: 'keys in mooring.dev, and node-restriction.kubernetes.io/mooring-coordinator,
                    are Mooring''s: use a domain of your own'
                  rule: self.all(k, !k.matches('^([^/]*[.])?mooring[.]dev/|^node-restriction[.]kubernetes[.]io/mooring-coordinator$'))
                - message: 'AKS, EKS and GKE know their own nodes by keys in their
                    domains, and by node.kubernetes.io/kube-proxy-ds-ready: use a
                    domain of your own'
                  rule: self.all(k, !k.matches('^([^/]*[.])?(kubernetes[.]azure[.]com|eks[.]amazonaws[.]com|cloud[.]google[.]com)/|^node[.]kubernetes[.]io/kube-proxy-ds-ready$'))
                - message: 'control-plane, master and etcd are protected roles: choose
                    another'
                  rule: self.all(k, !k.matches('^node-role[.]kubernetes[.]io/(?i:control-plane|master|etcd)$'))
                - message: 'kubernetes.io/hostname, os and arch describe one machine,
                    and its kubelet sets them: leave them out'
                  rule: self.all(k, !k.matches('^(beta[.])?kubernetes[.]io/(hostname|os|arch)$'))
              nodeCIDRs:
                description: NodeCIDRs matches nodes that have an InternalIP in any
                  of these ranges.
                items:
                  description: CIDR is an address range, such as 10.20.0.0/16 or fd00:20::/64.
                  maxLength: 49
                  pattern: ^[0-9a-fA-F:.]+/[0-9]{1,3}$
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              nodeSelector:
                description: |-
                  NodeSelector matches nodes by their labels. With nodeCIDRs too, both must match.
                  The labels mooring.dev/site and mooring.dev/kube-proxy, and the roles and Site labels that Mooring added, are ignored.
                properties:
                  matchExpressions:
                    items:
                      description: Requirement is one term of a NodeSelector.
                      properties:
                        key:
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: A label selector operator is the set of operators
                            that can be used in a selector requirement.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            description: LabelValue is the value of a label.
                            maxLength: 63
                            type: string
                          maxItems: 1024
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && self.values.size() > 0)
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      description: LabelValue is the value of a label.
                      maxLength: 63
                      type: string
                    maxProperties: 64
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: 'an empty nodeSelector would match every node: set matchLabels
                    or matchExpressions'
                  rule: (has(self.matchLabels) && self.matchLabels.size() > 0) ||
                    (has(self.matchExpressions) && self.matchExpressions.size() >
                    0)
              podCIDRs:
                description: PodCIDRs tells kube-proxy which traffic comes from pods.
                items:
                  description: CIDR is an address range, such as 10.20.0.0/16 or fd00:20::/64.
                  maxLength: 49
                  pattern: ^[0-9a-fA-F:.]+/[0-9]{1,3}$
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              podNetwork:
                description: PodNetwork gives the Site's nodes a pod network that
                  works behind NAT. It is experimental.
                properties:
                  enabled:
                    description: Enabled connects the Site's pods to the rest of the
                      cluster through WireGuard. Its nodes must have no other CNI.
                    type: boolean
                type: object
              priority:
                description: |-
                  Priority decides which Site gets a node that matches several. The highest
                  priority wins, then the oldest Site, then the first by name.
                format: int32
                type: integer
              pruneAfter:
                description: PruneAfter deletes the Node of a machine that has been
                  offline for this long, such as 24h. Without it, none is deleted.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a duration of at least 10m in hours, minutes or seconds,
                    such as 30m or 168h
                  rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                    >= duration('10m')
              taints:
                description: |-
                  Taints are kept on the Site's nodes. Without this field, a machine that joins registers
                  with mooring.dev/outside=SITE:NoSchedule. With an empty list, it registers with no such taint.
                items:
                  description: Taint is a taint for a Site's nodes.
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      maxLength: 16
                      type: string
                    key:
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    value:
                      description: SettingValue is the value of a label or a taint
                        that a Site gives to its nodes.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                  x-kubernetes-validations:
                  - message: 'keys in mooring.dev are Mooring''s, but for mooring.dev/outside:
                      use a domain of your own'
                    rule: self.key == 'mooring.dev/outside' || !self.key.matches('^([^/]*[.])?mooring[.]dev/')
                  - message: 'Kubernetes sets and removes this taint itself: use a
                      domain of your own'
                    rule: '!self.key.matches(''^node([.]cloudprovider)?[.]kubernetes[.]io/|^node-role[.]kubernetes[.]io/(?i:control-plane|master|etcd)$'')'
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: 'a node can have one taint of each key and effect: list
                    each once'
                  rule: self.all(a, self.exists_one(b, a.key == b.key && a.effect
                    == b.effect))
            type: object
            x-kubernetes-validations:
            - message: 'with podNetwork.enabled, Mooring chooses the pods'' addresses:
                remove podCIDRs'
              rule: '!has(self.podCIDRs) || self.podCIDRs.size() == 0 || !has(self.podNetwork)
                || !has(self.podNetwork.enabled) || !self.podNetwork.enabled'
          status:
            description: SiteStatus is what the coordinator last saw of the Site.
            properties:
              apiServer:
                description: APIServer is the address that the Site's agents and proxies
                  use.
                type: string
              apiServerSource:
                description: Source says where an address or an image came from.
                type: string
              brake:
                description: Brake is set while Mooring holds back a change that would
                  take the only proxy from many nodes, or evict pods.
                properties:
                  id:
                    description: ID is the value of the annotation mooring.dev/approve
                      that releases the change.
                    type: string
                  nodes:
                    description: Nodes counts the nodes that stay as they are until
                      the change is approved.
                    format: int32
                    type: integer
                  podNetwork:
                    description: PodNetwork is set if some of the nodes would lose
                      their pod network.
                    type: boolean
                  taints:
                    description: Taints are the Site's NoExecute taints, if those
                      are what is held. No node loses its proxy then.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              connected:
                description: Connected counts the online nodes that the hub of the
                  pod network answers.
                format: int32
                type: integer
              image:
                description: Image is the kube-proxy image in use.
                type: string
              imageSource:
                description: Source says where an address or an image came from.
                type: string
              managed:
                description: Managed counts the nodes that are labelled to run Mooring's
                  kube-proxy.
                format: int32
                type: integer
              nodes:
                description: Nodes counts the nodes in the Site.
                format: int32
                type: integer
              observedGeneration:
                format: int64
                type: integer
              reachable:
                description: Reachable counts the nodes on which every ClusterIP check
                  passes.
                format: int32
                type: integer
              removals:
                description: Removals is the brake's record. It lets a new leader
                  go on where the last one stopped.
                properties:
                  held:
                    description: Held are the nodes that the brake holds, in the order
                      in which it began to hold them.
                    items:
                      description: HeldNodes are nodes that the brake began to hold
                        at the same time.
                      properties:
                        id:
                          description: ID releases these nodes, and those that were
                            held before them.
                          type: string
                        nodes:
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - id
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  released:
                    description: Released are the nodes that were let go recently.
                      They count towards the brake for ten minutes.
                    items:
                      description: ReleasedNodes are nodes that were let go at the
                        same time.
                      properties:
                        nodes:
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        time:
                          format: date-time
                          type: string
                      required:
                      - nodes
                      - time
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              rollout:
                description: Rollout is the coordinator's record of changes to the
                  Site's proxies.
                properties:
                  failed:
                    description: Failed is the change that was rolled back, for as
                      long as the Site still asks for it.
                    properties:
                      message:
                        type: string
                      reason:
                        description: Reason and Message are those of the condition
                          RolloutFailed.
                        type: string
                      retry:
                        description: Retry is the value that the annotation mooring.dev/retry
                          had then. Any other value asks for another try.
                        type: string
                      revision:
                        description: Revision names the pod template that failed.
                        type: string
                    required:
                    - message
                    - reason
                    - revision
                    type: object
                  lastGood:
                    description: LastGood is the last pod template that worked in
                      this Site.
                    properties:
                      apiServer:
                        type: string
                      apiServerSource:
                        description: Source says where an address or an image came
                          from.
                        type: string
                      imageSource:
                        description: Source says where an address or an image came
                          from.
                        type: string
                      revision:
                        type: string
                      template:
                        description: Template is the PodTemplateSpec in JSON.
                        type: string
                    required:
                    - revision
                    - template
                    type: object
                  move:
                    description: Move is set while a node moves in from another Site,
                      or after that has failed.
                    properties:
                      failed:
                        description: Failed is set if the proxy did not work. The
                          node then goes back, and the others stay where they are.
                        properties:
                          message:
                            type: string
                          reason:
                            description: Reason and Message are those of the condition
                              RolloutFailed.
                            type: string
                          retry:
                            description: Retry is the value that the annotation mooring.dev/retry
                              had then. Any other value asks for another try.
                            type: string
                          revision:
                            description: Revision names the pod template that failed.
                            type: string
                        required:
                        - message
                        - reason
                        - revision
                        type: object
                      from:
                        description: From is the Site that the node comes from.
                        type: string
                      step:
                        description: RolloutStep is the restart of one node's proxy.
                        properties:
                          checks:
                            description: Checks are the ClusterIP checks that passed
                              on the node before the restart, and so must pass after
                              it.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                          node:
                            description: Node is empty between two restarts.
                            type: string
                          proven:
                            description: Proven is set once the revision has worked
                              on a node.
                            type: boolean
                          revision:
                            description: Revision names the pod template that the
                              proxies are moving to.
                            type: string
                          startTime:
                            format: date-time
                            type: string
                        required:
                        - revision
                        type: object
                    required:
                    - from
                    - step
                    type: object
                  step:
                    description: Step is set while proxies are being restarted, one
                      node at a time.
                    properties:
                      checks:
                        description: Checks are the ClusterIP checks that passed on
                          the node before the restart, and so must pass after it.
                        items:
                          type: string
                        type: array
                        x-kubernetes-list-type: atomic
                      node:
                        description: Node is empty between two restarts.
                        type: string
                      proven:
                        description: Proven is set once the revision has worked on
                          a node.
                        type: boolean
                      revision:
                        description: Revision names the pod template that the proxies
                          are moving to.
                        type: string
                      startTime:
                        format: date-time
                        type: string
                    required:
                    - revision
                    type: object
                type: object
              synced:
                description: Synced counts the nodes on which Mooring's kube-proxy
                  has programmed Services.
                format: int32
                type: integer
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'a Site''s name becomes a label value: use at most 63 characters,
            and no dots'
          rule: self.metadata.name.size() <= 63 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}

---
apiVersion: v1
kind: Namespace
metadata:
  name: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
    # The agent needs the host's network, and kube-proxy is privileged.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
# These two policies let the checks through a default-deny policy. They name no source, because kube-proxy
# masquerades some connections.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mooring-probe
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-probe
    app.kubernetes.io/part-of: mooring
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [mooring-probe, mooring-probe-neighbour]}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
  egress:
    - {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mooring-echo
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: mooring-coordinator
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
---
# Outside kube-system, GKE admits critical pods only under a quota that covers their class. This quota sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: mooring-critical-pods
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mooring-coordinator
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-coordinator
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-agent
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-agent
    app.kubernetes.io/part-of: mooring
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-coordinator
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-kube-proxy
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-kube-proxy
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-network
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-network
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-hub
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-hub
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-agent
  labels:
    app.kubernetes.io/name: mooring-agent
    app.kubernetes.io/part-of: mooring
rules:
  # RBAC cannot limit an agent to its own Node, so the admission policy mooring-kubelet does that.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  # The agent checks ClusterIPs, and probes their endpoints to diagnose a failure.
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
  # The agent compares the host's networks with the Service ranges.
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-coordinator
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
rules:
  # The coordinator may not create Nodes, so it can never bring back a deleted one.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [mooring.dev], resources: [sites], verbs: [get, list, watch, patch]}
  - {apiGroups: [mooring.dev], resources: [sites/status], verbs: [patch, update]}
  # Other Service proxies may live in any namespace.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cilium-config], verbs: [list, watch]}
  - {apiGroups: [cilium.io], resources: [ciliumnodeconfigs], verbs: [list]}
  # The coordinator approves the certificates of joining machines, and of outside kubelets.
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
  - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving], verbs: [approve]}
  # A kubelet's serving certificate may have no Service's address.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
  # A second install waits for as long as the first has one of these.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [mooring-coordinator], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mooring-coordinator], verbs: [get]}
  # The coordinator keeps a copy of the policy mooring-guard, and the policy mooring-retired. The proxies' ClusterRoleBinding owns both.
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies, validatingadmissionpolicybindings], resourceNames: [mooring-guard], verbs: [get]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies, validatingadmissionpolicybindings], resourceNames: [mooring-guard-copy, mooring-retired], verbs: [get, create, patch]}
  # The policy mooring-prune limits this right, which is for a Site's pruneAfter.
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [mooring-kube-proxy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-network
  labels:
    app.kubernetes.io/name: mooring-network
    app.kubernetes.io/part-of: mooring
rules:
  # The admission policy mooring-kubelet limits a daemon to one annotation of its own Node.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mooring-agent
  labels:
    app.kubernetes.io/name: mooring-agent
    app.kubernetes.io/part-of: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring-agent}
subjects:
  - {kind: ServiceAccount, name: mooring-agent, namespace: "mooring-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mooring-coordinator
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring-coordinator}
subjects:
  - {kind: ServiceAccount, name: mooring-coordinator, namespace: "mooring-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mooring-kube-proxy
  labels:
    app.kubernetes.io/name: mooring-kube-proxy
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects:
  - {kind: ServiceAccount, name: mooring-kube-proxy, namespace: "mooring-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mooring-network
  labels:
    app.kubernetes.io/name: mooring-network
    app.kubernetes.io/part-of: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring-network}
subjects:
  - {kind: ServiceAccount, name: mooring-network, namespace: "mooring-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-agent
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-agent
    app.kubernetes.io/part-of: mooring
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [mooring-state], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-coordinator
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
rules:
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, create, update, delete]}
  # The coordinator makes the workloads of the probes and of the pod network from these.
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
  # The coordinator tries a new kube-proxy image in a pod before a rollout, and sets the proxies' readiness gate.
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # RBAC cannot limit create by name.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [mooring-state, mooring-retired], verbs: [update]}
  # For the pod network: the member list, the hub with its key and its Service, and the label on its active pod. No Secret can be read.
  - {apiGroups: [""], resources: [configmaps, secrets], resourceNames: [mooring-network, mooring-hub], verbs: [update, delete]}
  - {apiGroups: [""], resources: [secrets, services], verbs: [create]}
  - {apiGroups: [""], resources: [services], resourceNames: [mooring-hub], verbs: [list, watch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [mooring-hub], verbs: [get, list, watch, update, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mooring-coordinator], verbs: [get, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # The record of a join is a binding of the Role below.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [get, list, watch, create, update]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles], resourceNames: [mooring-joined], verbs: [bind]}
---
# This Role opens nothing, because the API has no such resource. The policy mooring-joined asks which kubelets have it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-joined
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
rules:
  - {apiGroups: [mooring.dev], resources: [joins], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-coordinator-discovery
  namespace: "default"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [list, watch]}
  # Events about Nodes and Sites, which have no namespace, are stored in the default namespace.
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-coordinator-discovery
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-proxy], verbs: [list, watch]}
  # This Lease names the one install that may write.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mooring-install], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-coordinator-discovery
  namespace: "kube-public"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-network
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-network
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [mooring-network, mooring-state], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-hub
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-hub
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [mooring-network, mooring-state], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-agent
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-agent
    app.kubernetes.io/part-of: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-agent}
subjects:
  - {kind: ServiceAccount, name: mooring-agent, namespace: "mooring-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-coordinator
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-coordinator}
subjects:
  - {kind: ServiceAccount, name: mooring-coordinator, namespace: "mooring-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-coordinator-discovery
  namespace: "default"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-coordinator-discovery}
subjects:
  - {kind: ServiceAccount, name: mooring-coordinator, namespace: "mooring-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-coordinator-discovery
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-coordinator-discovery}
subjects:
  - {kind: ServiceAccount, name: mooring-coordinator, namespace: "mooring-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-coordinator-discovery
  namespace: "kube-public"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-coordinator-discovery}
subjects:
  - {kind: ServiceAccount, name: mooring-coordinator, namespace: "mooring-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-network
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-network
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-network}
subjects:
  - {kind: ServiceAccount, name: mooring-network, namespace: "mooring-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-hub
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-hub
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-hub}
subjects:
  - {kind: ServiceAccount, name: mooring-hub, namespace: "mooring-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: mooring-probe
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-probe
    app.kubernetes.io/part-of: mooring
spec:
  ipFamilyPolicy: PreferDualStack
  internalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: mooring-probe
  ports:
    - {name: echo, port: 80, targetPort: echo, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: mooring-probe-neighbour
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-probe-neighbour
    app.kubernetes.io/part-of: mooring
spec:
  ipFamilyPolicy: PreferDualStack
  internalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: mooring-probe-neighbour
  ports:
    - {name: echo, port: 80, targetPort: echo, protocol: TCP}
---
# The coordinators are the probes' Service on another node.
apiVersion: v1
kind: Service
metadata:
  name: mooring-echo
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: mooring-coordinator
    mooring.dev/echo: "true"
  ports:
    - {name: echo, port: 80, targetPort: metrics, protocol: TCP}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mooring-agent
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-agent
    app.kubernetes.io/part-of: mooring
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mooring-agent
        app.kubernetes.io/part-of: mooring
    spec:
      serviceAccountName: mooring-agent
      priorityClassName: system-node-critical
      # The agent must work where the pod network and cluster DNS do not.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      nodeSelector:
        kubernetes.io/os: linux
      # The coordinator labels the offline nodes, so that neither a rollout nor Helm waits for them.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: mooring.dev/offline
                operator: DoesNotExist
              - key: mooring.dev/read-only-etc
                operator: DoesNotExist
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      tolerations:
        - operator: Exists
      # cloud-init's folder holds the user data, so the agent gets only a copy of the fields that name the cloud.
      initContainers:
        - name: copy-cloud
          image: "ghcr.io/mooring-dev/mooring:dev"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/agent, copy-cloud, /host, /copy]
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 5m
              memory: 32Mi
          securityContext:
            # This user cannot read the files that cloud-init keeps for root.
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: cloud-init, mountPath: /host/run/cloud-init, readOnly: true}
            - {name: cloud, mountPath: /copy}
      containers:
        - name: agent
          image: "ghcr.io/mooring-dev/mooring:dev"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/agent]
          args:
            - run
            - --node-name=$(NODE_NAME)
            - --namespace=$(POD_NAMESPACE)
            - --host-root=/host
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 10359, protocol: TCP}
          # There is no liveness probe, because the kubelet would kill the agent if another program on the host held this port.
          readinessProbe:
            httpGet: {host: 127.0.0.1, path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 5m
              memory: 32Mi
          securityContext:
            # Only uid 0 keeps added capabilities. Reading nftables needs NET_ADMIN, and legacy iptables also needs NET_RAW.
            runAsUser: 0
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/run/mooring/state, readOnly: true}
            - {name: host-labels, mountPath: /host/etc/mooring, readOnly: true}
            - {name: cloud, mountPath: /host/run/cloud-init, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            # Older runtimes leave the mounts below /sys writable, so an empty volume hides the node's cgroups, tracing and EFI variables.
            # The firmware's folder can also hold user data, in fw_cfg and in DMI's OEM strings.
            - {name: nothing, mountPath: /host/sys/fs/cgroup, readOnly: true}
            - {name: nothing, mountPath: /host/sys/kernel, readOnly: true}
            - {name: nothing, mountPath: /host/sys/firmware, readOnly: true}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            - {name: probe, mountPath: /host/run/mooring-probe}
      volumes:
        # This volume is required, so that the pod waits until the coordinator has published the API server's address.
        - {name: state, configMap: {name: mooring-state}}
        # With no type the runtime creates this folder, and a failure shows in the pod's status. The kubelet would only send an Event.
        - {name: host-labels, hostPath: {path: /etc/mooring, type: ""}}
        - {name: cloud-init, hostPath: {path: /run/cloud-init, type: DirectoryOrCreate}}
        - {name: cloud, emptyDir: {medium: Memory, sizeLimit: 2Mi}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: nothing, emptyDir: {}}
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
        # This folder holds only the socket to which the probe pod connects.
        - {name: probe, hostPath: {path: /run/mooring-probe, type: DirectoryOrCreate}}
---
# Where /etc is read-only, as on Talos, no container can mount /etc/mooring. The coordinator labels
# such a node, and it gets this agent in place of the other. Mounting all of /etc would expose the node's keys.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mooring-agent-read-only-etc
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-agent
    app.kubernetes.io/part-of: mooring
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-agent
      mooring.dev/read-only-etc: "true"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mooring-agent
        app.kubernetes.io/part-of: mooring
        mooring.dev/read-only-etc: "true"
    spec:
      serviceAccountName: mooring-agent
      priorityClassName: system-node-critical
      # The agent must work where the pod network and cluster DNS do not.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      nodeSelector:
        kubernetes.io/os: linux
      # The coordinator labels the offline nodes, so that neither a rollout nor Helm waits for them.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: mooring.dev/offline
                operator: DoesNotExist
              - key: mooring.dev/read-only-etc
                operator: Exists
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      tolerations:
        - operator: Exists
      # cloud-init's folder holds the user data, so the agent gets only a copy of the fields that name the cloud.
      initContainers:
        - name: copy-cloud
          image: "ghcr.io/mooring-dev/mooring:dev"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/agent, copy-cloud, /host, /copy]
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 5m
              memory: 32Mi
          securityContext:
            # This user cannot read the files that cloud-init keeps for root.
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: cloud-init, mountPath: /host/run/cloud-init, readOnly: true}
            - {name: cloud, mountPath: /copy}
      containers:
        - name: agent
          image: "ghcr.io/mooring-dev/mooring:dev"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/agent]
          args:
            - run
            - --node-name=$(NODE_NAME)
            - --namespace=$(POD_NAMESPACE)
            - --host-root=/host
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 10359, protocol: TCP}
          # There is no liveness probe, because the kubelet would kill the agent if another program on the host held this port.
          readinessProbe:
            httpGet: {host: 127.0.0.1, path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 5m
              memory: 32Mi
          securityContext:
            # Only uid 0 keeps added capabilities. Reading nftables needs NET_ADMIN, and legacy iptables also needs NET_RAW.
            runAsUser: 0
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/run/mooring/state, readOnly: true}
            - {name: cloud, mountPath: /host/run/cloud-init, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            # Older runtimes leave the mounts below /sys writable, so an empty volume hides the node's cgroups, tracing and EFI variables.
            # The firmware's folder can also hold user data, in fw_cfg and in DMI's OEM strings.
            - {name: nothing, mountPath: /host/sys/fs/cgroup, readOnly: true}
            - {name: nothing, mountPath: /host/sys/kernel, readOnly: true}
            - {name: nothing, mountPath: /host/sys/firmware, readOnly: true}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            - {name: probe, mountPath: /host/run/mooring-probe}
      volumes:
        # This volume is required, so that the pod waits until the coordinator has published the API server's address.
        - {name: state, configMap: {name: mooring-state}}
        - {name: cloud-init, hostPath: {path: /run/cloud-init, type: DirectoryOrCreate}}
        - {name: cloud, emptyDir: {medium: Memory, sizeLimit: 2Mi}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: nothing, emptyDir: {}}
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
        # This folder holds only the socket to which the probe pod connects.
        - {name: probe, hostPath: {path: /run/mooring-probe, type: DirectoryOrCreate}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mooring-coordinator
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mooring-coordinator
        app.kubernetes.io/part-of: mooring
        # The Service mooring-echo selects this, and so leaves out any replica that has no echo endpoint.
        mooring.dev/echo: "true"
      annotations:
        # The set-kube-service-host-fqdn annotation makes AKS give the pod the API server's name in place of its ClusterIP.
        kubernetes.azure.com/set-kube-service-host-fqdn: "true"
    spec:
      serviceAccountName: mooring-coordinator
      priorityClassName: system-cluster-critical
      # Use the node's resolver, because cluster DNS may be waiting for the proxies that the coordinator starts.
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
        - key: mooring.dev/outside
          operator: Exists
      # Root on the coordinator's node holds the cluster, so it runs on no outside node that you have not labelled for it.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: kubernetes.azure.com/cluster
                operator: Exists
              - key: kubernetes.azure.com/cluster
                operator: NotIn
                values:
                - ""
            weight: 100
          - preference:
              matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: In
                values:
                - fargate
                - auto
            weight: 100
          - preference:
              matchExpressions:
              - key: kubernetes.azure.com/managedby
                operator: Exists
            weight: 100
          - preference:
              matchExpressions:
              - key: eks.amazonaws.com/nodegroup
                operator: Exists
            weight: 100
          - preference:
              matchExpressions:
              - key: cloud.google.com/gke-nodepool
                operator: Exists
            weight: 100
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            weight: 100
          - preference:
              matchExpressions:
              - key: mooring.dev/site
                operator: DoesNotExist
            weight: 10
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: bootstrap.mooring.dev/joined
                operator: DoesNotExist
              - key: mooring.dev/outside
                operator: DoesNotExist
            - matchExpressions:
              - key: bootstrap.mooring.dev/joined
                operator: DoesNotExist
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            - matchExpressions:
              - key: node-restriction.kubernetes.io/mooring-coordinator
                operator: In
                values:
                - "true"
      topologySpreadConstraints:
        # With a skew of 1, spreading would outscore the affinity and put a replica on an outside node.
        - maxSkew: 3
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: mooring-coordinator
      containers:
        - name: coordinator
          image: "ghcr.io/mooring-dev/mooring:dev"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/coordinator]
          args:
            - --namespace=$(POD_NAMESPACE)
            - --listen=:8080
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/run/mooring/state, readOnly: true}
      volumes:
        # This volume is optional, because the coordinator itself creates the ConfigMap.
        - {name: state, configMap: {name: mooring-state, optional: true}}
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: mooring-network
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-network
    app.kubernetes.io/part-of: mooring
template:
  metadata:
    labels:
      app.kubernetes.io/name: mooring-network
      app.kubernetes.io/part-of: mooring
  spec:
    serviceAccountName: mooring-network
    priorityClassName: system-node-critical
    hostNetwork: true
    dnsPolicy: Default
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions:
                - {key: mooring.dev/network, operator: Exists}
                - {key: mooring.dev/offline, operator: DoesNotExist}
    tolerations:
      - {operator: Exists}
    containers:
      - name: daemon
        image: "ghcr.io/mooring-dev/mooring:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/network]
        args: [daemon, --node-name=$(NODE_NAME), --namespace=$(POD_NAMESPACE), --root=/host, --log-level=info]
        env:
          - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
          - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
        readinessProbe:
          httpGet: {host: 127.0.0.1, path: /readyz, port: 10360}
          periodSeconds: 10
          timeoutSeconds: 3
        # There is no limit, because wireguard-go carries the node's traffic where the kernel has no WireGuard.
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        securityContext:
          # It writes the host's sysctls, and opens /dev/net/tun.
          privileged: true
          runAsUser: 0
          readOnlyRootFilesystem: true
        volumeMounts:
          - {name: state, mountPath: /var/run/mooring/state, readOnly: true}
          - {name: run, mountPath: /host/run/mooring}
          - {name: cni-config, mountPath: /host/etc/cni/net.d}
          - {name: cni-plugins, mountPath: /host/opt/cni/bin}
          - {name: control, mountPath: /var/run/wireguard}
    volumes:
      - {name: state, configMap: {name: mooring-state, optional: true}}
      - {name: run, hostPath: {path: /run/mooring, type: DirectoryOrCreate}}
      - {name: cni-config, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
      - {name: cni-plugins, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
      - {name: control, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: mooring-hub
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-hub
    app.kubernetes.io/part-of: mooring
template:
  metadata:
    labels:
      app.kubernetes.io/name: mooring-hub
      app.kubernetes.io/part-of: mooring
  spec:
    serviceAccountName: mooring-hub
    priorityClassName: system-cluster-critical
    dnsPolicy: Default
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    # The hub's key opens all traffic, so it runs only where the coordinator may, and only on the provider's pod network.
    nodeSelector:
      mooring.dev/network: inside
    tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions:
            - key: bootstrap.mooring.dev/joined
              operator: DoesNotExist
            - key: mooring.dev/outside
              operator: DoesNotExist
          - matchExpressions:
            - key: bootstrap.mooring.dev/joined
              operator: DoesNotExist
            - key: node-role.kubernetes.io/control-plane
              operator: Exists
          - matchExpressions:
            - key: node-restriction.kubernetes.io/mooring-coordinator
              operator: In
              values:
              - "true"
    topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: mooring-hub
    initContainers:
      - name: prepare
        image: "ghcr.io/mooring-dev/mooring:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/network, prepare-hub]
        resources:
          requests: {cpu: 10m, memory: 16Mi}
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
    containers:
      - name: hub
        image: "ghcr.io/mooring-dev/mooring:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/network]
        args:
          - hub
          - --namespace=$(POD_NAMESPACE)
          - --key-file=/etc/mooring/hub/private-key
          - --public-key=$(PUBLIC_KEY)
          - --root=/var/run/wireguard
          - --listen=:10360
          - --log-level=info
        env:
          - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
          - {name: PUBLIC_KEY, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['mooring.dev/hub-key']"}}}
        ports:
          - {name: wireguard, containerPort: 51820, protocol: UDP}
          - {name: metrics, containerPort: 10360, protocol: TCP}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 3
        resources:
          requests: {cpu: 100m, memory: 64Mi}
        securityContext:
          runAsUser: 0
          capabilities: {drop: [ALL], add: [NET_ADMIN]}
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
          - {name: state, mountPath: /var/run/mooring/state, readOnly: true}
          - {name: key, mountPath: /etc/mooring/hub, readOnly: true}
          - {name: control, mountPath: /var/run/wireguard}
          - {name: tun, mountPath: /dev/net/tun}
    volumes:
      - {name: state, configMap: {name: mooring-state, optional: true}}
      - {name: key, secret: {secretName: mooring-hub, defaultMode: 256}}
      - {name: control, emptyDir: {medium: Memory, sizeLimit: 4Mi}}
      # wireguard-go needs this where the kernel has no WireGuard.
      - {name: tun, hostPath: {path: /dev/net/tun}}
---
# The coordinator makes a DaemonSet of this template. One in the manifests would keep "helm --wait" waiting
# for as long as any node has no pod network.
apiVersion: v1
kind: PodTemplate
metadata:
  name: mooring-probe
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-probe
    app.kubernetes.io/part-of: mooring
template:
  metadata:
    labels:
      app.kubernetes.io/name: mooring-probe
      app.kubernetes.io/part-of: mooring
  spec:
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    # A probe is of use only beside an agent.
    nodeSelector:
      kubernetes.io/os: linux
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions:
            - key: mooring.dev/site
              operator: Exists
            - key: eks.amazonaws.com/compute-type
              operator: NotIn
              values:
              - fargate
            - key: type
              operator: NotIn
              values:
              - virtual-kubelet
    tolerations:
      - operator: Exists
    containers:
      - name: probe
        image: "ghcr.io/mooring-dev/mooring:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/probe]
        args: [--agent=/run/mooring-probe/agent.sock, --pod-ips=$(POD_IPS)]
        env:
          - {name: GOMAXPROCS, value: "1"}
          - {name: POD_IPS, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIPs}}}
        ports:
          - {name: echo, containerPort: 8080, protocol: TCP}
        resources:
          limits:
            memory: 32Mi
          requests:
            cpu: 1m
            memory: 6Mi
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          capabilities: {drop: [ALL]}
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
          - {name: agent, mountPath: /run/mooring-probe, readOnly: true}
    volumes:
      - {name: agent, hostPath: {path: /run/mooring-probe, type: DirectoryOrCreate}}
---
# The coordinator makes a DaemonSet of this template. One in the manifests would keep "helm --wait" waiting
# for as long as any node has no pod network.
apiVersion: v1
kind: PodTemplate
metadata:
  name: mooring-probe-neighbour
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-probe-neighbour
    app.kubernetes.io/part-of: mooring
template:
  metadata:
    labels:
      app.kubernetes.io/name: mooring-probe-neighbour
      app.kubernetes.io/part-of: mooring
  spec:
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    # A probe is of use only beside an agent.
    nodeSelector:
      kubernetes.io/os: linux
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions:
            - key: mooring.dev/site
              operator: Exists
            - key: mooring.dev/probe-neighbour
              operator: Exists
            - key: eks.amazonaws.com/compute-type
              operator: NotIn
              values:
              - fargate
            - key: type
              operator: NotIn
              values:
              - virtual-kubelet
    tolerations:
      - operator: Exists
    containers:
      - name: probe
        image: "ghcr.io/mooring-dev/mooring:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/probe]
        env:
          - {name: GOMAXPROCS, value: "1"}
        ports:
          - {name: echo, containerPort: 8080, protocol: TCP}
        resources:
          limits:
            memory: 32Mi
          requests:
            cpu: 1m
            memory: 6Mi
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          capabilities: {drop: [ALL]}
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
---
# This policy limits all that writes to a Node from the node itself: its kubelet, the agent and the pod network's daemon.
# They share one, because for each policy on Nodes the API server converts the old and the new Node of every write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-kubelet
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # nodes/status is included because a write to it can change labels and annotations too.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, nodes/status], scope: Cluster}
  matchConditions:
    # A kubelet's heartbeat changes no label or annotation, and so gets no further than this.
    - name: from-the-node
      expression: |-
        request.userInfo.username in ['system:serviceaccount:mooring-system:mooring-agent', 'system:serviceaccount:mooring-system:mooring-network'] ||
        'system:nodes' in request.userInfo.?groups.orValue([]) && (
          oldObject == null ||
          object.metadata.?labels != oldObject.metadata.?labels ||
          object.metadata.?annotations != oldObject.metadata.?annotations)
  variables:
    - name: kubelet
      expression: "'system:nodes' in request.userInfo.?groups.orValue([])"
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:mooring-system:mooring-agent'
    - name: daemon
      expression: request.userInfo.username == 'system:serviceaccount:mooring-system:mooring-network'
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
  validations:
    - expression: |-
        !variables.agent ||
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: the agent may change only the Node that its pod runs on, and needs that pod's token
      reason: Forbidden
    - expression: |-
        !variables.agent ||
        oldObject != null &&
        object.spec == oldObject.spec &&
        object.status == oldObject.status &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.annotations.all(k, k == 'mooring.dev/facts' || k in variables.oldAnnotations) &&
        variables.oldAnnotations.all(k, k == 'mooring.dev/facts' || variables.annotations[?k] == variables.oldAnnotations[?k])
      message: the agent may change only the annotation mooring.dev/facts
      reason: Forbidden
    - expression: |-
        !variables.daemon ||
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: the daemon may change only the Node that its pod runs on, and needs that pod's token
      reason: Forbidden
    - expression: |-
        !variables.daemon ||
        oldObject != null &&
        object.spec == oldObject.spec &&
        object.status == oldObject.status &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.annotations.all(k, k == 'mooring.dev/network-facts' || k in variables.oldAnnotations) &&
        variables.oldAnnotations.all(k, k == 'mooring.dev/network-facts' || variables.annotations[?k] == variables.oldAnnotations[?k])
      message: the daemon may change only the annotation mooring.dev/network-facts
      reason: Forbidden
    - expression: |-
        !variables.kubelet ||
        ['mooring.dev/site', 'mooring.dev/cloud', 'mooring.dev/kube-proxy'].all(k,
          variables.labels[?k] == variables.oldLabels[?k])
      message: "the labels mooring.dev/site, mooring.dev/cloud and mooring.dev/kube-proxy are the coordinator's: take them out of the kubelet's --node-labels"
      reason: Forbidden
    - expression: |-
        !variables.kubelet || variables.labels[?'mooring.dev/outside'] == variables.oldLabels[?'mooring.dev/outside']
      message: "the label mooring.dev/outside is the coordinator's: take it out of the kubelet's --node-labels"
      reason: Forbidden
    - expression: |-
        !variables.kubelet || variables.labels[?'mooring.dev/network'] == variables.oldLabels[?'mooring.dev/network']
      message: "the label mooring.dev/network is the coordinator's: take it out of the kubelet's --node-labels"
      reason: Forbidden
    - expression: |-
        !variables.kubelet ||
        oldObject == null || ['bootstrap.mooring.dev/joined', 'bootstrap.mooring.dev/site'].all(k,
          variables.labels[?k] == variables.oldLabels[?k])
      message: a kubelet sets the bootstrap.mooring.dev/ labels when it registers, and may not change them
      reason: Forbidden
    - expression: |-
        !variables.kubelet ||
        !('mooring.dev/selector-keys' in variables.oldAnnotations) ||
        variables.oldAnnotations['mooring.dev/selector-keys'].split(',').all(k, variables.labels[?k] == variables.oldLabels[?k])
      message: "a kubelet may not change a label that a Site selects on: change it with kubectl label node"
      reason: Forbidden
    - expression: |-
        !variables.kubelet ||
        [variables.annotations, variables.oldAnnotations].all(side, side.all(k,
          !k.startsWith('mooring.dev/') || k == 'mooring.dev/facts' ||
          variables.annotations[?k] == variables.oldAnnotations[?k]))
      message: a kubelet may change no mooring.dev/ annotation but mooring.dev/facts
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-joined
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [nodes], scope: Cluster}
  matchConditions:
    - name: kubelet
      expression: "has(request.userInfo.groups) && 'system:nodes' in request.userInfo.groups"
    - name: unlabelled
      expression: "!('bootstrap.mooring.dev/joined' in object.metadata.?labels.orValue({}))"
  validations:
    # No Role has the second verb. An authorizer that allows it allows everything, and so says nothing of this kubelet.
    - expression: |-
        !authorizer.group('mooring.dev').resource('joins').namespace('mooring-system').check('use').allowed() ||
        authorizer.group('mooring.dev').resource('joins').namespace('mooring-system').check('anything').allowed()
      messageExpression: >-
        'a machine joined from outside under this name, so it must register with the label bootstrap.mooring.dev/joined=true.
        If that machine is gone: kubectl -n mooring-system delete rolebinding mooring-joined-' + object.metadata.name
      reason: Forbidden
---
# Some clusters have kube-controller-manager approve whatever any bootstrap token asks for.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-approval
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [certificates.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [certificatesigningrequests/approval]}
  matchConditions:
    - name: join-token
      expression: object.spec.?groups.orValue([]).exists(g, g in ['system:bootstrappers:mooring', 'system:bootstrappers:mooring:join'])
  validations:
    - expression: "!object.?status.?conditions.orValue([]).exists(c, c.type == 'Approved' && c.?reason.orValue('') == 'AutoApproved')"
      message: the request of a Mooring join token is approved by Mooring's coordinator, or with kubectl certificate approve
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-prune
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [nodes], scope: Cluster}
  matchConditions:
    - name: coordinator
      expression: request.userInfo.username == 'system:serviceaccount:mooring-system:mooring-coordinator'
  variables:
    - name: labels
      expression: oldObject.metadata.?labels.orValue({})
  validations:
    - expression: |-
        'mooring.dev/site' in variables.labels &&
        ('bootstrap.mooring.dev/joined' in variables.labels || 'mooring.dev/kube-proxy' in variables.labels) &&
        variables.labels[?'kubernetes.azure.com/cluster'].orValue('') == '' &&
        !(variables.labels[?'eks.amazonaws.com/compute-type'].orValue('') in ['fargate', 'auto']) &&
        !['kubernetes.azure.com/managedby', 'eks.amazonaws.com/nodegroup', 'cloud.google.com/gke-nodepool'].exists(k, k in variables.labels)
      message: the coordinator may delete only an outside node of a Site
      reason: Forbidden
    - expression: |-
        oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'Unknown') &&
        'mooring.dev/offline-time' in oldObject.metadata.?annotations.orValue({})
      message: the coordinator may delete only a node that it has counted as offline
      reason: Forbidden
---
# No policy can refuse the deletion of a policy, so the coordinator keeps a copy of this one that is in no manifest.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-guard
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  failurePolicy: Fail
  # The binding runs the policy once for each node that has the managed proxy, and not at all if there is none.
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    # This selector does not apply to the cluster-scoped CRD and ClusterRoleBinding.
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: "mooring-system"
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces], resourceNames: ["mooring-system"]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [serviceaccounts], resourceNames: [mooring-kube-proxy, mooring-network, mooring-hub]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [resourcequotas], resourceNames: [mooring-critical-pods]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [DELETE], resources: [clusterrolebindings], resourceNames: [mooring-kube-proxy]}
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], operations: [DELETE], resources: [customresourcedefinitions], resourceNames: [sites.mooring.dev]}
  validations:
    - expression: "false"
      messageExpression: >-
        'Services on node ' + params.metadata.name + ' depend on a kube-proxy that needs this object.
        To remove Mooring, run kubectl mooring uninstall. To keep it, apply its manifests again'
---
# kubectl delete waits for a Site's finalizer without a word, so this policy says what it waits for.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-site-deletion
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [mooring.dev], apiVersions: [v1alpha1], operations: [DELETE], resources: [sites]}
  validations:
    - expression: oldObject.?status.?managed.orValue(0) == 0
      messageExpression: >-
        'the Site stays while nodes depend on its proxy. Retire them, put them in another Site,
        or release them: kubectl mooring approve ' + oldObject.metadata.name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-approval
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  policyName: mooring-approval
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-joined
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  policyName: mooring-joined
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-kubelet
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  policyName: mooring-kubelet
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-prune
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  policyName: mooring-prune
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-guard
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  policyName: mooring-guard
  paramRef:
    selector:
      matchLabels: {mooring.dev/kube-proxy: managed}
    parameterNotFoundAction: Allow
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-site-deletion
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
spec:
  policyName: mooring-site-deletion
  validationActions: [Warn]
