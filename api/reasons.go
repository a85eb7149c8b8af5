package api

// Reason says why a node does or does not get the managed proxy. The same value
// appears in the Node annotation, the Event, the metric and the CLI.
type Reason string

// The reasons, in the order of the decision table in docs/decisions.md.
const (
	ReasonNotLinux          Reason = "NotLinux"
	ReasonExcluded          Reason = "Excluded"
	ReasonForeignProxy      Reason = "ForeignProxy"
	ReasonNoSite            Reason = "NoSite"
	ReasonDisabled          Reason = "Disabled"
	ReasonSiteNotReady      Reason = "SiteNotReady"
	ReasonForced            Reason = "Forced"
	ReasonProviderManaged   Reason = "ProviderManaged"
	ReasonProviderDaemonSet Reason = "ProviderDaemonSet"
	ReasonStaticPod         Reason = "StaticPod"
	ReasonReplaced          Reason = "Replaced"
	ReasonFactsUnknown      Reason = "FactsUnknown"
	ReasonWaiting           Reason = "Waiting"
	ReasonManaged           Reason = "Managed"

	// ReasonHandingOver means that the managed proxy stays until the proxy that replaces it is seen working.
	ReasonHandingOver Reason = "HandingOver"
	// ReasonHeld means that the managed proxy stays because the Site's brake holds the change that would remove it.
	ReasonHeld Reason = "Held"
	// ReasonLabelsBlocked means that the API server does not store the labels that would start or stop the managed proxy.
	ReasonLabelsBlocked Reason = "LabelsBlocked"
)

var reasonRemedies = map[Reason]string{
	ReasonNotLinux:          "Mooring serves Linux nodes only; run this node's proxy by other means.",
	ReasonExcluded:          "Remove the annotation " + AnnotationOverride + " to let Mooring decide again.",
	ReasonForeignProxy:      "Nothing to do: another proxy serves this node. Stop it, and Mooring takes over.",
	ReasonNoSite:            "If this node needs a proxy, create a Site that matches it.",
	ReasonDisabled:          "Switch kubeProxy.enabled on in the Site and the config, and check --managed-kube-proxy.",
	ReasonSiteNotReady:      "Fix what the Site's conditions report: kubectl describe site.",
	ReasonForced:            "Remove the annotation " + AnnotationOverride + " to let Mooring decide again.",
	ReasonProviderManaged:   "Nothing to do on a provider's node. On an outside machine, remove the provider's label.",
	ReasonProviderDaemonSet: "If that DaemonSet's pod cannot start here, fix it, or keep the DaemonSet off this node.",
	ReasonStaticPod:         "If the static pod does not work, fix it, or remove its manifest from the node.",
	ReasonReplaced:          "If the CNI does not serve Services here, fix it, or set " + AnnotationOverride + "=force.",
	ReasonFactsUnknown:      "Check that the agent's pod runs on this node, and read its log.",
	ReasonWaiting:           "Wait for kubeProxy.takeoverDelay to pass, or stop the other proxy if it never syncs.",
	ReasonManaged:           "Nothing to do.",
	ReasonHandingOver:       "The managed proxy is removed once the other proxy has synced. If that takes minutes, read the other proxy's log.",
	ReasonHeld:              "Revert the change, or release it: kubectl mooring approve SITE.",
	ReasonLabelsBlocked:     "Let the coordinator change the labels " + LabelSite + " and " + LabelKubeProxy + ": the node's warnings say what stops it.",
}

// Remedy says what an operator can do next. It is empty for an unknown reason.
func (r Reason) Remedy() string { return reasonRemedies[r] }

// WarningReason says why a label, or something else that the coordinator writes for a node, was not set.
type WarningReason string

// The reasons of a LabelWarning, and of its Event.
const (
	WarningProtectedRole   WarningReason = "ProtectedRole"
	WarningRoleNotAllowed  WarningReason = "RoleNotAllowed"
	WarningInvalidRole     WarningReason = "InvalidRole"
	WarningLabelCollision  WarningReason = "LabelCollision"
	WarningLabelRefused    WarningReason = "LabelRefused"
	WarningInvalidOverride WarningReason = "InvalidOverride"
	WarningMoveHeld        WarningReason = "MoveHeld"
	WarningTaintCollision  WarningReason = "TaintCollision"
	WarningTaintHeld       WarningReason = "TaintHeld"

	WarningWriteRefused   WarningReason = "WriteRefused"
	WarningWriteAltered   WarningReason = "WriteAltered"
	WarningWriteContested WarningReason = "WriteContested"
)

// LabelWarning is one entry of AnnotationLabelWarnings.
type LabelWarning struct {
	Reason  WarningReason `json:"reason"`
	Message string        `json:"message"`
	// Field is set for a write that was refused, altered or contested, and names what it changes: "label KEY", for example.
	Field string `json:"field,omitempty"`
}

// ConfigReason is the reason of an Event about mooring-config.
type ConfigReason string

// The reasons of Events about the config.
const (
	ConfigApplied     ConfigReason = "ConfigApplied"
	ConfigRefused     ConfigReason = "ConfigRefused"
	ConfigRuleIgnored ConfigReason = "ConfigRuleIgnored"
)

// InstallReason is the reason of an Event about mooring-state or the coordinator's Deployment.
type InstallReason string

// The reasons of Events about the install.
const (
	AddressPassedOver InstallReason = "AddressPassedOver"
	StateNotPublished InstallReason = "StateNotPublished"
	AnotherInstall    InstallReason = "AnotherInstall"
	ReplicaMoved      InstallReason = "ReplicaMoved"
	NodePruned        InstallReason = "NodePruned"
)

// CertificateReason is the reason of a decision on a CertificateSigningRequest, in its condition and its Event.
type CertificateReason string

// The reasons for a machine's request to join.
const (
	JoinApproved      CertificateReason = "JoinApproved"
	InvalidRequest    CertificateReason = "InvalidRequest"
	UnknownSite       CertificateReason = "UnknownSite"
	TokenUsed         CertificateReason = "TokenUsed"
	NodeExists        CertificateReason = "NodeExists"
	NameJustGiven     CertificateReason = "NameJustGiven"
	RequestTooOld     CertificateReason = "RequestTooOld"
	RecordRefused     CertificateReason = "RecordRefused"
	ApprovedByCluster CertificateReason = "ApprovedByCluster"
	// NameRetired is also given to a retired machine's renewal, and RenewalApproved to that of the next machine of its name.
	NameRetired     CertificateReason = "NameRetired"
	RenewalApproved CertificateReason = "RenewalApproved"
)

// The reasons for a kubelet's request for a serving certificate, besides InvalidRequest.
const (
	ServingApproved CertificateReason = "ServingApproved"
	NameNotOwn      CertificateReason = "NameNotOwn"
	AddressNotOwn   CertificateReason = "AddressNotOwn"
)
