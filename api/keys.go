// Package api holds the names that users store or read: label and annotation
// keys, object names, and the reasons that Mooring gives for its decisions.
// Its subpackages hold the documents: Site, facts, config and state.
package api

// Node labels, all written by the coordinator.
const (
	LabelSite      = "mooring.dev/site"
	LabelCloud     = "mooring.dev/cloud"
	LabelKubeProxy = "mooring.dev/kube-proxy"
	// LabelOutside stays for good on a node that has joined, or has been in a Site, and keeps the coordinator
	// off it. Its value is the Site that the node may be in. An operator changes that to approve a move.
	LabelOutside = "mooring.dev/outside"

	// LabelOffline is "true" on a node that has been offline for a while, and keeps it out of the agents' DaemonSet.
	LabelOffline = "mooring.dev/offline"

	// LabelReadOnlyEtc is "true" on a node whose runtime could not create HostConfigDir. It moves the node to ReadOnlyEtcAgentName.
	LabelReadOnlyEtc = "mooring.dev/read-only-etc"

	// LabelProbeNeighbour is "true" on a node whose agent checks NeighbourName, and selects it for that DaemonSet.
	LabelProbeNeighbour = "mooring.dev/probe-neighbour"

	// LabelNetwork holds the podnet.Side of a member of the pod network, and selects it for the daemons' DaemonSet.
	LabelNetwork = "mooring.dev/network"

	// KubeProxyManaged is the only value of LabelKubeProxy. It selects the node for
	// the managed proxy: the kube-proxy that Mooring runs, in one DaemonSet for each Site.
	KubeProxyManaged = "managed"

	// RolePrefix, followed by a role's name, is the label that kubectl shows under ROLES.
	RolePrefix = "node-role.kubernetes.io/"
)

// LabelRunCoordinator, when "true", lets the coordinator run on a node that has LabelOutside or LabelJoined.
// The operator sets it. NodeRestriction keeps kubelets from doing so.
const LabelRunCoordinator = "node-restriction.kubernetes.io/mooring-coordinator"

// Node annotations.
const (
	// AnnotationClaims holds what a node with LabelOutside last said of itself, so that the
	// coordinator can tell a change of the node's own making from the operator's.
	AnnotationClaims = "mooring.dev/claims"
	// AnnotationSelectorKeys lists, with commas, the labels that Sites select on. The node's kubelet may not change them.
	AnnotationSelectorKeys = "mooring.dev/selector-keys"
	// AnnotationFacts holds what the agent found on the node, as a JSON document of package facts.
	AnnotationFacts = "mooring.dev/facts"
	// AnnotationReason holds the coordinator's Reason, on nodes in a Site.
	AnnotationReason = "mooring.dev/kube-proxy-reason"
	// AnnotationOwnedLabels holds the coordinator's Ownership record.
	AnnotationOwnedLabels = "mooring.dev/owned-labels"
	// AnnotationSiteOwned holds the coordinator's SiteOwnership record.
	AnnotationSiteOwned = "mooring.dev/site-owned"
	// AnnotationLabelWarnings holds a JSON list of LabelWarning. Events expire, so the
	// warnings are kept here too, which also stops a restarted coordinator from repeating them.
	AnnotationLabelWarnings = "mooring.dev/label-warnings"
	// AnnotationOfflineTime holds SINCE/DURATION: when the node went offline, and how much of that counts towards spec.pruneAfter.
	AnnotationOfflineTime = "mooring.dev/offline-time"
	// AnnotationCertificate holds START/END of the last client certificate that an outside kubelet was seen to get.
	AnnotationCertificate = "mooring.dev/certificate"
	// AnnotationNetworkFacts holds the podnet.Facts. It is the only thing that the node's daemon writes.
	AnnotationNetworkFacts = "mooring.dev/network-facts"
	// AnnotationNetworkReason holds the coordinator's podnet.Reason, on a member of the pod network.
	AnnotationNetworkReason = "mooring.dev/network-reason"
	// AnnotationNetworkBlock holds a copy of the member's block, from which a lost member list is rebuilt.
	AnnotationNetworkBlock = "mooring.dev/network-block"
	// AnnotationOverride holds an Override, which the operator sets by hand.
	AnnotationOverride = "mooring.dev/kube-proxy-override"
)

// Annotations that the operator puts on a Site or the config.
const (
	// AnnotationPaused, when "true" on a Site, stops the coordinator's writes for that Site.
	// On mooring-config it stops them for the whole cluster. A node whose proxy works still
	// loses TaintServicesNotReady, and that proxy's ReadinessGateSynced still opens.
	AnnotationPaused = "mooring.dev/paused"
	// AnnotationApprove, when set to a Site's status.brake.id, lets the held change go ahead.
	AnnotationApprove = "mooring.dev/approve"
	// AnnotationRetry, when its value changes, makes the coordinator try a failed rollout again.
	AnnotationRetry = "mooring.dev/retry"
)

// Override is an explicit override of whether one node gets the managed proxy.
type Override string

// The values of AnnotationOverride.
const (
	OverrideNever Override = "never"
	OverrideForce Override = "force"
)

const (
	// TaintServicesNotReady keeps workloads off a new node until its ClusterIPs work.
	TaintServicesNotReady = "mooring.dev/services-not-ready"
	// TaintOutside, with the Site's name as its value, is the key of the taint that a machine registers with if its Site lists none.
	TaintOutside = "mooring.dev/outside"
	// ConditionClusterIPReachable is the Node condition that sums up the agent's checks.
	ConditionClusterIPReachable = "ClusterIPReachable"
	// ReadinessGateSynced keeps a managed proxy's pod unready until the agent reports that the proxy has synced.
	ReadinessGateSynced = "mooring.dev/synced"
	// FinalizerBrake keeps a deleted Site until its nodes have left it, so that the brake applies to a deletion too.
	FinalizerBrake = "mooring.dev/brake"
)

// Names of objects in Mooring's namespace. The three program names are also
// their ServiceAccounts, and the value of LabelAppName on their pods.
const (
	DefaultNamespace = "mooring-system"

	AgentName       = "mooring-agent"
	CoordinatorName = "mooring-coordinator"
	KubeProxyName   = "mooring-kube-proxy"

	// ReadOnlyEtcAgentName is the DaemonSet of the agents that do not mount HostConfigDir. Its pods are labelled AgentName too.
	ReadOnlyEtcAgentName = AgentName + "-read-only-etc"

	// ProbeName is the pod that checks start from, and NeighbourName the other pod on its node. Each is a PodTemplate,
	// a DaemonSet, a Service of the node's own pod, and the value of LabelAppName on the pods.
	ProbeName     = "mooring-probe"
	NeighbourName = "mooring-probe-neighbour"
	// EchoName is the Service of the coordinators, which the probes use as one on another node.
	EchoName = "mooring-echo"
	// LabelEcho is "true" on the coordinators that stand behind that Service, and "false" on the Service if none does.
	LabelEcho = "mooring.dev/echo"

	// JoinedRole is the Role that marks a kubelet as a joined machine's. The RoleBinding of each is the record of its join.
	JoinedRole = "mooring-joined"

	ConfigName = "mooring-config"
	StateName  = "mooring-state"
	LeaseName  = CoordinatorName
	// InstallLeaseName is a Lease in kube-system. Its holder is the namespace of the one install that may write.
	InstallLeaseName = "mooring-install"

	LabelAppName   = "app.kubernetes.io/name"
	LabelManagedBy = "app.kubernetes.io/managed-by"
	// ManagedByCoordinator is the value of LabelManagedBy on what the coordinator creates.
	ManagedByCoordinator = CoordinatorName
)

const (
	// GuardName is the admission policy, and its binding, that refuses to delete what a running managed proxy needs.
	GuardName = "mooring-guard"
	// GuardCopyName is the coordinator's copy of both, which stays when the manifests are deleted.
	GuardCopyName = GuardName + "-copy"
	// KubeletPolicyName is the admission policy, and its binding, that limits what a kubelet, an agent or a daemon writes to a Node.
	KubeletPolicyName = "mooring-kubelet"
	// RetiredName is the ConfigMap of the retired nodes' names, and the admission policy and binding that are made from it.
	RetiredName = "mooring-retired"
)

// The objects of the pod network, in Mooring's namespace.
const (
	// NetworkName is the daemons' PodTemplate, DaemonSet and ServiceAccount, and the ConfigMap of the member list.
	NetworkName = "mooring-network"
	// HubName is the hub's PodTemplate, Deployment, ServiceAccount, Secret and Service.
	HubName = "mooring-hub"
	// HubSecretKey is the key of that Secret which holds the hub's private key, and AnnotationHubKey, on its pods, holds the public one.
	HubSecretKey     = "private-key"
	AnnotationHubKey = "mooring.dev/hub-key"
	// LabelHub is HubActive on the one pod that the Service leads to.
	LabelHub  = "mooring.dev/hub"
	HubActive = "active"
)

// What kubectl mooring bootstrap leaves in a cluster.
const (
	// ManagedByBootstrap is the value of LabelManagedBy on its tokens and RBAC.
	ManagedByBootstrap = "mooring-bootstrap"
	// RotationBinding is the ClusterRoleBinding that joined nodes need to renew their certificates.
	RotationBinding = "mooring-bootstrap-rotate"
	// LabelJoined is "true" on a Node that joined through the script, and JoinedByOtherTool on one whose
	// kubelet was given --format kubelet-args. Its kubelet sets it.
	LabelJoined       = "bootstrap.mooring.dev/joined"
	JoinedByOtherTool = "other-tool"
	// LabelJoinedSite names the Site that such a Node was joined to. Its kubelet sets it too.
	LabelJoinedSite = "bootstrap.mooring.dev/site"
	// ReceiptPrefix starts each LabelReceipt and TaintReceipt. The coordinator removes them once it has read them.
	ReceiptPrefix = "bootstrap.mooring.dev/from-site-"
)

// DaemonSetName returns the name of a Site's kube-proxy DaemonSet.
func DaemonSetName(site string) string { return KubeProxyName + "-" + site }

// The managed proxy does not use kube-proxy's default ports, 10249 and 10256. This lets the agent
// tell it from a proxy that Mooring does not manage, and lets such a proxy start beside it and take over.
// A Site can choose others.
const (
	ManagedMetricsPort = 10368
	ManagedHealthPort  = 10356
	// FormerMetricsPort was the default in the first release. It is also the port of Antrea's controller.
	FormerMetricsPort = 10349
)

// HostConfigDir is the host's folder that holds labels.d. It is all that the agent sees of /etc.
const HostConfigDir = "/etc/mooring"

// RevisionDir is where a managed proxy finds its kubeconfig, in a folder named after
// its revision, a hash of its pod template. kube-proxy shows the path on /configz,
// which tells the agent which template the running process came from.
const RevisionDir = "/etc/mooring/revision/"
