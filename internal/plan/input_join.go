package plan

import (
	"encoding/json"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
)

const (
	joinPrefix     = api.JoinedRole + "-"
	annotationJoin = "mooring.dev/join"
	// LabelJoinToken is on the record of a join that spent a token for one machine. Its value is the token's ID.
	LabelJoinToken = "mooring.dev/token"
)

// Join is the record of a machine that joined from outside. It outlasts the machine's request, its token and its Node.
//
// It is stored as a RoleBinding of the machine's kubelet, because an admission policy can ask the authorizer about
// that. A policy's parameter would not do: an API server stops following a built-in kind for good once its
// policy has been deleted, and after a restart refuses every request until it has found a custom one.
type Join struct {
	Node            string `json:"-"`
	ResourceVersion string `json:"-"`
	// SpentToken is the ID of the token for one machine that the join used, if it did.
	SpentToken string `json:"-"`

	// Site is the token's, or the one that the operator has since moved the node to. It may be unknown.
	Site string `json:"site,omitempty"`
	// Key is a hash of the public key that was approved at Time. A node that was found already joined has neither.
	Key  string    `json:"key,omitempty"`
	Time time.Time `json:"time,omitzero"`
	// Registered is set once the Node has been seen, and TokenEnded once SpentToken's Secret has been deleted.
	Registered bool `json:"registered,omitempty"`
	TokenEnded bool `json:"tokenEnded,omitempty"`
}

// JoinName returns the name of the RoleBinding that records a node's join.
func JoinName(node string) string { return joinPrefix + node }

// JoinFrom reads a record, or returns nil for any other RoleBinding.
func JoinFrom(binding *rbacv1.RoleBinding) *Join {
	node, found := strings.CutPrefix(binding.Name, joinPrefix)
	if !found {
		return nil
	}
	join := &Join{Node: node, ResourceVersion: binding.ResourceVersion, SpentToken: binding.Labels[LabelJoinToken]}
	_ = json.Unmarshal([]byte(binding.Annotations[annotationJoin]), join) // a damaged record still says that the node joined
	join.Site = intern(join.Site)
	return join
}

// RoleBinding returns the record as it is stored.
func (j *Join) RoleBinding() *rbacv1.RoleBinding {
	details, _ := json.Marshal(j) // nothing in it can fail to encode
	binding := &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{
			Name: JoinName(j.Node), ResourceVersion: j.ResourceVersion,
			Labels:      map[string]string{api.LabelManagedBy: api.ManagedByCoordinator},
			Annotations: map[string]string{annotationJoin: string(details)},
		},
		RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: api.JoinedRole},
		Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: nodeUserPrefix + j.Node}},
	}
	if j.SpentToken != "" {
		binding.Labels[LabelJoinToken] = j.SpentToken
	}
	return binding
}
