// Package sitetest lets this repository's tests make a Site and follow its status.
package sitetest

import (
	"context"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

// Site is a Site that lasts as long as its test.
type Site struct {
	Name   string
	t      testing.TB
	client dynamic.ResourceInterface
}

// Manifest returns a Site with a spec written in YAML's flow style.
func Manifest(name, spec string) string {
	return fmt.Sprintf("apiVersion: %s\nkind: Site\nmetadata: {name: %q}\nspec: %s\n", v1alpha1.GroupVersion, name, spec)
}

// Create applies a Site. When the test ends it is deleted, and its finalizer is removed so that the brake cannot hold it.
func Create(t testing.TB, server *apiserver.Server, name, spec string) *Site {
	t.Helper()
	expect.Must(t, server.Apply(t.Context(), Manifest(name, spec)))
	s := &Site{name, t, server.Dynamic.Resource(v1alpha1.SiteResource)}
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		err := s.client.Delete(ctx, name, metav1.DeleteOptions{})
		if err == nil {
			_, err = s.client.Patch(ctx, name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			t.Errorf("deleting Site %s: %v", name, err)
		}
	})
	return s
}

// Patch applies a merge patch written in YAML.
func (s *Site) Patch(patch string) {
	s.t.Helper()
	data, err := yaml.YAMLToJSON([]byte(patch))
	expect.Must(s.t, err)
	_, err = s.client.Patch(s.t.Context(), s.Name, types.MergePatchType, data, metav1.PatchOptions{})
	expect.Must(s.t, err)
}

// Approve releases the brake of this id.
func (s *Site) Approve(id string) {
	s.t.Helper()
	s.Patch(fmt.Sprintf("metadata: {annotations: {%s: %q}}", api.AnnotationApprove, id))
}

// Delete asks for the Site's deletion, and does not wait.
func (s *Site) Delete() {
	s.t.Helper()
	expect.Must(s.t, s.client.Delete(s.t.Context(), s.Name, metav1.DeleteOptions{}))
}

// Get returns the Site as it is stored.
func (s *Site) Get(ctx context.Context) (*v1alpha1.Site, error) {
	object, err := s.client.Get(ctx, s.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	site := &v1alpha1.Site{}
	return site, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, site)
}

// Await returns the Site once its status is for the current generation, and passes returns true for it.
func (s *Site) Await(what string, passes func(v1alpha1.SiteStatus) bool) (site *v1alpha1.Site) {
	s.t.Helper()
	expect.Eventually(s.t, "Site "+s.Name+" to have "+what, func(ctx context.Context) (err error) {
		if site, err = s.Get(ctx); err == nil && (site.Status.ObservedGeneration != site.Generation || !passes(site.Status)) {
			return fmt.Errorf("at generation %d its status is %+v", site.Generation, site.Status)
		}
		return err
	})
	return site
}

// AwaitCondition waits for a condition with this reason, or with "" for it to be absent.
func (s *Site) AwaitCondition(kind v1alpha1.ConditionType, reason v1alpha1.ConditionReason) *v1alpha1.Site {
	s.t.Helper()
	return s.Await(fmt.Sprintf("%s with the reason %q", kind, reason), func(status v1alpha1.SiteStatus) bool {
		condition := meta.FindStatusCondition(status.Conditions, string(kind))
		return condition == nil && reason == "" || condition != nil && condition.Reason == string(reason)
	})
}

// Counts are those of a Site's status.
type Counts struct{ Nodes, Managed, Synced, Reachable int32 }

// AwaitCounts waits for exactly these counts.
func (s *Site) AwaitCounts(want Counts) {
	s.t.Helper()
	s.Await(fmt.Sprintf("%+v", want), func(status v1alpha1.SiteStatus) bool {
		return Counts{status.Nodes, status.Managed, status.Synced, status.Reachable} == want
	})
}

// AwaitGone waits until the coordinator has removed the Site's finalizer, and the Site is gone.
func (s *Site) AwaitGone() {
	s.t.Helper()
	expect.Eventually(s.t, "Site "+s.Name+" to go", func(ctx context.Context) error {
		site, err := s.Get(ctx)
		if err == nil {
			return fmt.Errorf("its status is %+v", site.Status)
		} else if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}
