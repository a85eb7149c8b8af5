package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api/state"
)

// SiteStatus is what the coordinator last saw of the Site.
type SiteStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Nodes counts the nodes in the Site.
	// +optional
	Nodes int32 `json:"nodes"`
	// Managed counts the nodes that are labelled to run Mooring's kube-proxy.
	// +optional
	Managed int32 `json:"managed"`
	// Synced counts the nodes on which Mooring's kube-proxy has programmed Services.
	// +optional
	Synced int32 `json:"synced"`
	// Reachable counts the nodes on which every ClusterIP check passes.
	// +optional
	Reachable int32 `json:"reachable"`
	// Connected counts the online nodes that the hub of the pod network answers.
	Connected int32 `json:"connected,omitempty"`

	// Image is the kube-proxy image in use.
	Image       string       `json:"image,omitempty"`
	ImageSource state.Source `json:"imageSource,omitempty"`
	// APIServer is the address that the Site's agents and proxies use.
	APIServer       string       `json:"apiServer,omitempty"`
	APIServerSource state.Source `json:"apiServerSource,omitempty"`

	// Brake is set while Mooring holds back a change that would take the only proxy from many nodes, or evict pods.
	// +optional
	Brake Brake `json:"brake,omitzero"`

	// Removals is the brake's record. It lets a new leader go on where the last one stopped.
	// +optional
	Removals Removals `json:"removals,omitzero"`

	// Rollout is the coordinator's record of changes to the Site's proxies.
	// +optional
	Rollout Rollout `json:"rollout,omitzero"`

	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Brake describes a change that waits for the operator's approval, because it
// would take the only proxy from many nodes, or give nodes a NoExecute taint.
type Brake struct {
	// ID is the value of the annotation mooring.dev/approve that releases the change.
	// +optional
	ID string `json:"id"`
	// Nodes counts the nodes that stay as they are until the change is approved.
	// +optional
	Nodes int32 `json:"nodes"`
	// Taints are the Site's NoExecute taints, if those are what is held. No node loses its proxy then.
	// +listType=atomic
	Taints []string `json:"taints,omitempty"`
	// PodNetwork is set if some of the nodes would lose their pod network.
	PodNetwork bool `json:"podNetwork,omitempty"`
}

// Removals lists the nodes that are losing their proxy with no successor, or that wait for a NoExecute taint.
type Removals struct {
	// Held are the nodes that the brake holds, in the order in which it began to hold them.
	// +listType=atomic
	Held []HeldNodes `json:"held,omitempty"`
	// Released are the nodes that were let go recently. They count towards the brake for ten minutes.
	// +listType=atomic
	Released []ReleasedNodes `json:"released,omitempty"`
}

// HeldNodes are nodes that the brake began to hold at the same time.
type HeldNodes struct {
	// ID releases these nodes, and those that were held before them.
	ID string `json:"id"`
	// +listType=atomic
	Nodes []string `json:"nodes,omitempty"`
}

// ReleasedNodes are nodes that were let go at the same time.
type ReleasedNodes struct {
	Time metav1.Time `json:"time"`
	// +listType=atomic
	Nodes []string `json:"nodes"`
}

// Rollout holds what the coordinator needs in order to try a change, and to undo it.
type Rollout struct {
	// LastGood is the last pod template that worked in this Site.
	LastGood *ProxyTemplate `json:"lastGood,omitempty"`
	// Step is set while proxies are being restarted, one node at a time.
	Step *RolloutStep `json:"step,omitempty"`
	// Failed is the change that was rolled back, for as long as the Site still asks for it.
	Failed *FailedRollout `json:"failed,omitempty"`
	// Move is set while a node moves in from another Site, or after that has failed.
	Move *Move `json:"move,omitempty"`
}

// Move is the trial of this Site's proxy on a node that comes from another Site.
type Move struct {
	// From is the Site that the node comes from.
	From string      `json:"from"`
	Step RolloutStep `json:"step"`
	// Failed is set if the proxy did not work. The node then goes back, and the others stay where they are.
	Failed *FailedRollout `json:"failed,omitempty"`
}

// ProxyTemplate is the pod template of a Site's proxies, with where its settings came from.
type ProxyTemplate struct {
	Revision string `json:"revision"`
	// Template is the PodTemplateSpec in JSON.
	Template        string       `json:"template"`
	ImageSource     state.Source `json:"imageSource,omitempty"`
	APIServer       string       `json:"apiServer,omitempty"`
	APIServerSource state.Source `json:"apiServerSource,omitempty"`
}

// RolloutStep is the restart of one node's proxy.
type RolloutStep struct {
	// Revision names the pod template that the proxies are moving to.
	Revision string `json:"revision"`
	// Proven is set once the revision has worked on a node.
	Proven bool `json:"proven,omitempty"`
	// Node is empty between two restarts.
	Node string `json:"node,omitempty"`
	// +optional
	StartTime metav1.Time `json:"startTime,omitzero"`
	// Checks are the ClusterIP checks that passed on the node before the restart, and so must pass after it.
	// +listType=atomic
	Checks []string `json:"checks,omitempty"`
}

// FailedRollout is a change that is not tried again until it changes, or the operator asks.
type FailedRollout struct {
	// Revision names the pod template that failed.
	Revision string `json:"revision"`
	// Retry is the value that the annotation mooring.dev/retry had then. Any other value asks for another try.
	Retry string `json:"retry,omitempty"`
	// Reason and Message are those of the condition RolloutFailed.
	Reason  ConditionReason `json:"reason"`
	Message string          `json:"message"`
}

// ConditionType is the type of one of a Site's conditions. Ready is always
// present. Each of the others is present, and True, only while its problem lasts.
type ConditionType string

// The condition types.
const (
	ConditionReady              ConditionType = "Ready"
	ConditionBrakeEngaged       ConditionType = "BrakeEngaged"
	ConditionOverlap            ConditionType = "Overlap"
	ConditionImageProblem       ConditionType = "ImageProblem"
	ConditionVersionSkew        ConditionType = "VersionSkew"
	ConditionProviderFailing    ConditionType = "ProviderProxyFailing"
	ConditionHandoverStalled    ConditionType = "HandoverStalled"
	ConditionNodesWaitingToMove ConditionType = "NodesWaitingToMove"
	ConditionRollingOut         ConditionType = "RollingOut"
	ConditionRolloutFailed      ConditionType = "RolloutFailed"
	ConditionModeProblem        ConditionType = "ModeProblem"
	ConditionWriteRefused       ConditionType = "WriteRefused"
	// ConditionPodNetworkProblem has a podnet.Reason for its reason.
	ConditionPodNetworkProblem  ConditionType = "PodNetworkProblem"
	ConditionKubeletUnreachable ConditionType = "KubeletUnreachable"
)

// ConditionReason is the reason of one of a Site's conditions.
type ConditionReason string

// The condition reasons.
const (
	ReasonServed            ConditionReason = "Served"
	ReasonNoNodes           ConditionReason = "NoNodes"
	ReasonDisabled          ConditionReason = "Disabled"
	ReasonNodesUnserved     ConditionReason = "NodesUnserved"
	ReasonServicesFail      ConditionReason = "ServicesFail"
	ReasonNodesOffline      ConditionReason = "NodesOffline"
	ReasonNodesUnchecked    ConditionReason = "NodesUnchecked"
	ReasonHeld              ConditionReason = "Held"
	ReasonInvalidSpec       ConditionReason = "InvalidSpec"
	ReasonNoAPIServer       ConditionReason = "NoAPIServer"
	ReasonNoImage           ConditionReason = "NoImage"
	ReasonNameTaken         ConditionReason = "NameTaken"
	ReasonDaemonSetRefused  ConditionReason = "DaemonSetRefused"
	ReasonOutranked         ConditionReason = "Outranked"
	ReasonPullFailed        ConditionReason = "PullFailed"
	ReasonPullPending       ConditionReason = "PullPending"
	ReasonWrongArchitecture ConditionReason = "WrongArchitecture"
	ReasonTooNew            ConditionReason = "TooNew"
	ReasonTooOld            ConditionReason = "TooOld"
	ReasonPodCannotStart    ConditionReason = "PodCannotStart"
	ReasonNotSynced         ConditionReason = "NotSynced"
	ReasonUnproven          ConditionReason = "Unproven"
	ReasonRestarting        ConditionReason = "Restarting"
	ReasonWaitingForNode    ConditionReason = "WaitingForNode"
	ReasonStalled           ConditionReason = "Stalled"
	ReasonNodeOffline       ConditionReason = "NodeOffline"
	ReasonClusterIPsFail    ConditionReason = "ClusterIPsFail"
	ReasonServiceOverlap    ConditionReason = "ServiceRangeOverlap"
	ReasonFinalizerRefused  ConditionReason = "FinalizerRefused"
	ReasonStatusRefused     ConditionReason = "StatusRefused"
	ReasonDuplicateAddress  ConditionReason = "DuplicateAddress"
)
