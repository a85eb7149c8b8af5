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

	// Image is the kube-proxy image in use.
	Image       string       `json:"image,omitempty"`
	ImageSource state.Source `json:"imageSource,omitempty"`
	// APIServer is the address that the Site's agents and proxies use.
	APIServer       string       `json:"apiServer,omitempty"`
	APIServerSource state.Source `json:"apiServerSource,omitempty"`

	// Brake is set while Mooring holds back a change that would take the only proxy from many nodes.
	// +optional
	Brake Brake `json:"brake,omitzero"`

	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Brake describes a change that waits for the operator's approval, because it
// would take the only proxy from many nodes.
type Brake struct {
	// ID is the value of the annotation mooring.dev/approve that releases the change.
	// +optional
	ID string `json:"id"`
	// Nodes counts the nodes that keep their proxy until the change is approved.
	// +optional
	Nodes int32 `json:"nodes"`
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
)

// ConditionReason is the reason of one of a Site's conditions.
type ConditionReason string

// The condition reasons.
const (
	ReasonServed            ConditionReason = "Served"
	ReasonNoNodes           ConditionReason = "NoNodes"
	ReasonDisabled          ConditionReason = "Disabled"
	ReasonNodesUnserved     ConditionReason = "NodesUnserved"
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
)
