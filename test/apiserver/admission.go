package apiserver

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/test/expect"
)

// Rule says which creates and updates a webhook or a policy judges.
type Rule struct {
	// Resources are of any API group, such as daemonsets or nodes/status.
	Resources []string
	// User, unless it is empty, is the only one whose requests are judged.
	User string
	// TimeoutSeconds is how long the API server waits for a webhook before it fails the request. Zero means 10.
	TimeoutSeconds int32
}

// Verdict is a webhook's answer. The zero value admits the object as it is.
type Verdict struct {
	// Refusal, unless it is empty, denies the request with this message.
	Refusal string
	// Patch is a JSON patch (RFC 6902) for the object.
	Patch string
}

// Webhook serves a mutating admission webhook on loopback, and returns once it is in force. It lasts until remove
// is called, or the test ends. Calls to decide may overlap, and their context ends when the API server gives up.
func (s *Server) Webhook(t testing.TB, rule Rule, decide func(context.Context, admissionv1.AdmissionRequest) Verdict) (remove func()) {
	t.Helper()
	name := admissionName()
	url := s.serveWebhook(t, func(ctx context.Context, request admissionv1.AdmissionRequest) Verdict {
		if request.Name == name {
			return Verdict{Refusal: name}
		}
		return decide(ctx, request)
	})
	hook := registrationv1.MutatingWebhook{
		Name:         "webhook.example.com",
		ClientConfig: registrationv1.WebhookClientConfig{URL: &url, CABundle: s.CA},
		Rules:        rule.operations(), MatchConditions: rule.conditions(name),
		SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}
	if rule.TimeoutSeconds != 0 {
		hook.TimeoutSeconds = &rule.TimeoutSeconds
	}
	configurations := s.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	_, err := configurations.Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: []registrationv1.MutatingWebhook{hook},
	}, metav1.CreateOptions{})
	expect.Must(t, err)
	return s.enforce(t, name, func(ctx context.Context) error { return configurations.Delete(ctx, name, metav1.DeleteOptions{}) })
}

// Policy denies with the message each request for which the CEL expression is false, and returns once that is in
// force. It lasts until remove is called, or the test ends.
func (s *Server) Policy(t testing.TB, rule Rule, expression, message string) (remove func()) {
	t.Helper()
	name, client := admissionName(), s.Client.AdmissionregistrationV1()
	policy := &registrationv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: registrationv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &registrationv1.MatchResources{}, MatchConditions: rule.conditions(name),
		Validations: []registrationv1.Validation{
			{Expression: fmt.Sprintf("request.name != %q", name), Message: name},
			{Expression: expression, Message: message},
		},
	}}
	for _, operations := range rule.operations() {
		policy.Spec.MatchConstraints.ResourceRules = append(policy.Spec.MatchConstraints.ResourceRules,
			registrationv1.NamedRuleWithOperations{RuleWithOperations: operations})
	}
	_, err := client.ValidatingAdmissionPolicies().Create(t.Context(), policy, metav1.CreateOptions{})
	expect.Must(t, err)
	_, err = client.ValidatingAdmissionPolicyBindings().Create(t.Context(), &registrationv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: policy.ObjectMeta,
		Spec:       registrationv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: name, ValidationActions: []registrationv1.ValidationAction{registrationv1.Deny}},
	}, metav1.CreateOptions{})
	expect.Must(t, err)
	return s.enforce(t, name, func(ctx context.Context) error {
		return errors.Join(client.ValidatingAdmissionPolicyBindings().Delete(ctx, name, metav1.DeleteOptions{}),
			client.ValidatingAdmissionPolicies().Delete(ctx, name, metav1.DeleteOptions{}))
	})
}

func admissionName() string { return "test-" + strings.ToLower(rand.Text()) }

// probeResource is what enforce asks to create. Nothing else in the tests uses it.
const probeResource = "podtemplates"

func (r Rule) operations() []registrationv1.RuleWithOperations {
	return []registrationv1.RuleWithOperations{{
		Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
		Rule:       registrationv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: append([]string{probeResource}, r.Resources...)},
	}}
}

// conditions match the rule's user, and the probe of this name but not those of other webhooks and policies.
func (r Rule) conditions(name string) []registrationv1.MatchCondition {
	return []registrationv1.MatchCondition{{Name: "user", Expression: fmt.Sprintf(
		"request.resource.resource == %q ? request.name == %q : %q in ['', request.userInfo.username]", probeResource, name, r.User)}}
}

// enforce waits until a dry run is refused under this name, because the API server loads admission rules in the background.
func (s *Server) enforce(t testing.TB, name string, deleteRule func(context.Context) error) (remove func()) {
	t.Helper()
	probe := func(ctx context.Context) error {
		_, err := s.Client.CoreV1().PodTemplates(metav1.NamespaceDefault).Create(ctx, &corev1.PodTemplate{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Template:   corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}}},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	remove = sync.OnceFunc(func() {
		ctx := context.WithoutCancel(t.Context())
		expect.Must(t, deleteRule(ctx))
		expect.Must(t, expect.Wait(ctx, "the admission rule to be lifted", probe))
	})
	t.Cleanup(remove)
	expect.Eventually(t, "the admission rule to be in force", func(ctx context.Context) error {
		if err := probe(ctx); err == nil || !strings.HasSuffix(err.Error(), name) {
			return fmt.Errorf("the probe's error is %w", err)
		}
		return nil
	})
	return remove
}

func (s *Server) serveWebhook(t testing.TB, decide func(context.Context, admissionv1.AdmissionRequest) Verdict) (url string) {
	t.Helper()
	pair, err := s.ServingCert("127.0.0.1")
	expect.Must(t, err)
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	expect.Must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		// The server notices that a client has gone only once the whole body has been read.
		if body, err := io.ReadAll(r.Body); err != nil || json.Unmarshal(body, &review) != nil || review.Request == nil {
			http.Error(w, "want an AdmissionReview", http.StatusBadRequest)
			return
		}
		verdict := decide(r.Context(), *review.Request)
		response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: verdict.Refusal == "", Result: &metav1.Status{Message: verdict.Refusal}}
		if verdict.Patch != "" {
			response.Patch, response.PatchType = []byte(verdict.Patch), new(admissionv1.PatchTypeJSONPatch)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}) // the API server may have given up
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // the API server drops spare connections in mid-handshake
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}
