package retire

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	admissionapply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/plan"
)

// maxExpression leaves room below the 100,000 characters that the API server compiles.
const maxExpression = 95_000

// kubeletWrites are the resources, by API group, that the Node authorizer and the usual bindings let a kubelet write.
// A wildcard would make the API server evaluate the policy for every write in the cluster.
var kubeletWrites = []struct {
	group     string
	resources []string
}{
	{"", []string{"nodes", "nodes/status", "pods", "pods/status", "pods/eviction", "events", "persistentvolumeclaims/status", "serviceaccounts/token"}},
	{"certificates.k8s.io", []string{"certificatesigningrequests", "certificatesigningrequests/approval", "podcertificaterequests"}},
	{"coordination.k8s.io", []string{"leases"}},
	{"events.k8s.io", []string{"events"}},
	{"resource.k8s.io", []string{"resourceslices", "resourceclaims/status"}},
	{"storage.k8s.io", []string{"csinodes", "csinodes/status"}},
}

// rules are the retired users and the admitted certificates, as CEL lists.
//
// They are constants in the policy, so that another kubelet's heartbeat costs one look-up. Asking the
// authorizer instead would send each heartbeat through all of RBAC, and then to the provider's webhook.
type rules struct{ users, certificates string }

func rulesFor(all plan.Retirements) rules {
	var users, certificates []string
	for node, r := range all {
		users = append(users, plan.NodeUser(node))
		for _, admitted := range r.Admitted {
			certificates = append(certificates, string(admitted.Fingerprint))
		}
	}
	return rules{celList(users), celList(certificates)}
}

func celList(items []string) string {
	slices.Sort(items)
	for i, item := range items {
		items[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(items, ",") + "]"
}

// probeName is a name that only the policy with these rules refuses, which shows that the API server has loaded them.
func (r rules) probeName() string {
	return fmt.Sprintf("%s-%.8x", api.RetiredName, sha256.Sum256([]byte(r.users+r.certificates)))
}

func (r rules) spec(namespace string) *admissionapply.ValidatingAdmissionPolicySpecApplyConfiguration {
	const isApproval = `request.?subResource.orValue("") == "approval"`
	resources := admissionapply.MatchResources()
	for _, w := range kubeletWrites {
		resources.WithResourceRules(admissionapply.NamedRuleWithOperations().
			WithAPIGroups(w.group).WithAPIVersions("*").WithResources(w.resources...).WithOperations(admissionv1.OperationAll))
	}
	return admissionapply.ValidatingAdmissionPolicySpec().
		WithFailurePolicy(admissionv1.Fail).
		WithMatchConstraints(resources).
		WithMatchConditions(admissionapply.MatchCondition().WithName("retired-name").WithExpression(fmt.Sprintf(
			`request.?name.orValue("") == %q && request.?dryRun.orValue(false) || (%s ? object.spec.?username.orValue("") : request.userInfo.?username.orValue("")) in %s`,
			r.probeName(), isApproval, r.users))).
		WithValidations(
			admissionapply.Validation().WithReason(metav1.StatusReasonForbidden).
				WithExpression(fmt.Sprintf(`%s || request.userInfo.?extra[?%q].orValue([]).exists(id, size(id) >= %d && id.substring(0, %[3]d) in %s)`,
					isApproval, plan.CredentialKey, plan.FingerprintLength, r.certificates)).
				WithMessage("the machine of this name was retired, and its certificate is refused: reset it, and join it with a new token. "+
					"The names are in the ConfigMap "+namespace+"/"+api.RetiredName),
			admissionapply.Validation().WithReason(metav1.StatusReasonForbidden).
				WithExpression(fmt.Sprintf(`!(%s) || object.spec.signerName != %q || !object.?status.?conditions.orValue([]).exists(c, c.?reason.orValue("") == "AutoApproved")`,
					isApproval, certificatesv1.KubeAPIServerClientKubeletSignerName)).
				WithMessage("a machine was retired under this name, so its renewals are approved by Mooring's coordinator"))
}

// matches reports whether the stored policy has the expressions of want.
func matches(stored *admissionv1.ValidatingAdmissionPolicy, want *admissionapply.ValidatingAdmissionPolicySpecApplyConfiguration) bool {
	return slices.EqualFunc(stored.Spec.MatchConditions, want.MatchConditions, func(a admissionv1.MatchCondition, b admissionapply.MatchConditionApplyConfiguration) bool {
		return a.Expression == *b.Expression
	}) && slices.EqualFunc(stored.Spec.Validations, want.Validations, func(a admissionv1.Validation, b admissionapply.ValidationApplyConfiguration) bool {
		return a.Expression == *b.Expression
	})
}
