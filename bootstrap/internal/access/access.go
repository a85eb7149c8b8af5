// Package access makes a bootstrap token, and the least RBAC with which a kubelet can join and renew its certificate.
package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/mooring-dev/mooring/api"
)

const (
	// blanketBinding had any request of a token approved, for any node's name. Clusters may still hold one.
	blanketBinding = "mooring-bootstrap-approve"

	readNodesRole = "mooring-bootstrap-read-nodes"
	rotationRole  = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"

	// acceptTimeout is how long a new token is retried. The API server learns of it through a watch, so it may reject it at first.
	acceptTimeout = 5 * time.Second
	probeTimeout  = 3 * time.Second
	probeInterval = 100 * time.Millisecond
	revokeTimeout = 5 * time.Second
)

// ErrRefused means that the cluster does not accept bootstrap tokens.
var ErrRefused = errors.New("this cluster does not accept bootstrap tokens: one was made, tried and deleted again")

// Token is a bootstrap token, in its usual form of an ID, a dot and a secret.
type Token string

// NewToken returns a random token, which is not valid until [Token.Grant] has stored it.
func NewToken() (Token, error) {
	token, err := bootstraputil.GenerateBootstrapToken()
	return Token(token), err
}

// ID returns the token's public half.
func (t Token) ID() string {
	id, _, _ := strings.Cut(string(t), ".")
	return id
}

// SecretName returns the name of the token's Secret in kube-system.
func (t Token) SecretName() string { return bootstraputil.BootstrapTokenSecretName(t.ID()) }

// Terms say what a token is good for.
type Terms struct {
	// Site is the one Site that the token's machines enter. Namespace is Mooring's own, and may be empty for the default.
	Site, Namespace string
	// OneMachine makes the token good for one machine, and ends it with the join.
	OneMachine bool
	Expires    time.Time
}

// Grant stores the token, verifies at one of the addresses that the cluster accepts it, and applies the RBAC.
// If any of that fails, the token is deleted.
func (t Token) Grant(ctx context.Context, client kubernetes.Interface, terms Terms, addresses ...*rest.Config) error {
	id, secret, _ := strings.Cut(string(t), ".")
	groups := api.TokenTerms{Site: terms.Site, OneMachine: terms.OneMachine}.Groups()
	stored, err := client.CoreV1().Secrets(metav1.NamespaceSystem).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: t.SecretName(), Labels: ownLabels()},
		Type:       bootstrapapi.SecretTypeBootstrapToken,
		StringData: map[string]string{
			bootstrapapi.BootstrapTokenIDKey:               id,
			bootstrapapi.BootstrapTokenSecretKey:           secret,
			bootstrapapi.BootstrapTokenExpirationKey:       terms.Expires.UTC().Format(time.RFC3339),
			bootstrapapi.BootstrapTokenUsageAuthentication: "true",
			bootstrapapi.BootstrapTokenExtraGroupsKey:      strings.Join(groups, ","),
			bootstrapapi.BootstrapTokenDescriptionKey:      "Made by kubectl mooring bootstrap for Site " + terms.Site,
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating a bootstrap token: %w", err)
	}
	if err = t.verify(ctx, bootstrapapi.BootstrapUserPrefix+id, addresses); err == nil {
		err = applyRBAC(ctx, client)
	}
	if err == nil && terms.OneMachine {
		err = t.allowDeletion(ctx, client, stored, cmp.Or(terms.Namespace, api.DefaultNamespace))
	}
	if err != nil {
		return errors.Join(err, t.Revoke(ctx, client))
	}
	return nil
}

// Revoke deletes the token, even if ctx has ended.
func (t Token) Revoke(ctx context.Context, client kubernetes.Interface) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), revokeTimeout)
	defer cancel()
	err := client.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, t.SecretName(), metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting Secret kube-system/%s: %w", t.SecretName(), err)
	}
	return nil
}

// verify succeeds if the token authenticates as user at any of the addresses. One address is not enough: the
// kubeconfig's may be a gateway that rejects bootstrap tokens, and the node's may be unreachable from here.
func (t Token) verify(ctx context.Context, user string, addresses []*rest.Config) error {
	var refused bool
	var lastErr error
	for deadline := time.Now().Add(acceptTimeout); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(probeInterval) {
		for _, address := range addresses {
			switch seen, err := t.whoAmI(ctx, address); {
			case seen == user:
				return nil
			case err == nil || apierrors.IsUnauthorized(err):
				refused = true
			default:
				lastErr = err
			}
		}
	}
	if refused && ctx.Err() == nil {
		return ErrRefused
	}
	return fmt.Errorf("trying the new token: %w", errors.Join(ctx.Err(), lastErr))
}

func (t Token) whoAmI(ctx context.Context, address *rest.Config) (string, error) {
	config := rest.AnonymousClientConfig(address)
	config.BearerToken, config.Timeout = string(t), probeTimeout
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return "", err
	}
	review, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return review.Status.UserInfo.Username, nil
}

// allowDeletion lets the machine and the coordinator delete the token's Secret. The right goes with the Secret, which owns it.
func (t Token) allowDeletion(ctx context.Context, client kubernetes.Interface, secret *corev1.Secret, namespace string) error {
	meta := metav1.ObjectMeta{
		Name: "mooring-token-" + t.ID(), Labels: ownLabels(),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: secret.Name, UID: secret.UID}},
	}
	_, err := client.RbacV1().Roles(secret.Namespace).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{secret.Name}, Verbs: []string{"delete"}},
	}}, metav1.CreateOptions{})
	if err == nil {
		_, err = client.RbacV1().RoleBindings(secret.Namespace).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: meta,
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: meta.Name},
			Subjects: []rbacv1.Subject{
				{Kind: rbacv1.UserKind, Name: bootstrapapi.BootstrapUserPrefix + t.ID()},
				{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: api.CoordinatorName},
			},
		}, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("letting the token be deleted after the join: %w", err)
	}
	return nil
}

// applyRBAC lets a token ask for a certificate, but not have it approved. It never binds system:node,
// which would give every token the rights of all kubelets.
func applyRBAC(ctx context.Context, client kubernetes.Interface) error {
	err := client.RbacV1().ClusterRoleBindings().Delete(ctx, blanketBinding, metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting the ClusterRoleBinding %s, which lets a token become any node: %w", blanketBinding, err)
	}
	options := metav1.ApplyOptions{FieldManager: api.ManagedByBootstrap, Force: true}
	// The script's preflight gets the Node to see whether its name is taken, as kubeadm does.
	role := rbacapply.ClusterRole(readNodesRole).WithLabels(ownLabels()).
		WithRules(rbacapply.PolicyRule().WithAPIGroups("").WithResources("nodes").WithVerbs("get"))
	if _, err := client.RbacV1().ClusterRoles().Apply(ctx, role, options); err != nil {
		return fmt.Errorf("applying the RBAC for joining: %w", err)
	}
	for _, b := range []struct{ name, role, group string }{
		{readNodesRole, readNodesRole, api.GroupJoin},
		{"mooring-bootstrap-request", "system:node-bootstrapper", api.GroupJoin},
		{api.RotationBinding, rotationRole, "system:nodes"},
	} {
		binding := rbacapply.ClusterRoleBinding(b.name).WithLabels(ownLabels()).
			WithRoleRef(rbacapply.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("ClusterRole").WithName(b.role)).
			WithSubjects(rbacapply.Subject().WithAPIGroup(rbacv1.GroupName).WithKind(rbacv1.GroupKind).WithName(b.group))
		if _, err := client.RbacV1().ClusterRoleBindings().Apply(ctx, binding, options); err != nil {
			return fmt.Errorf("applying the RBAC for joining: %w", err)
		}
	}
	return nil
}

func ownLabels() map[string]string {
	return map[string]string{api.LabelManagedBy: api.ManagedByBootstrap}
}
