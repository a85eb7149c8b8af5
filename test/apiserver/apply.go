package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/mooring-dev/mooring/test/expect"
)

// Apply applies YAML documents in order, server-side, and refuses unknown fields.
// It waits until each CustomResourceDefinition is served.
func (s *Server) Apply(ctx context.Context, manifest string) error {
	return s.eachObject(ctx, manifest, func(client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
		body, err := object.MarshalJSON()
		if err != nil {
			return err
		}
		_, err = client.Patch(ctx, object.GetName(), types.ApplyPatchType, body,
			metav1.PatchOptions{FieldManager: "lab", Force: new(true), FieldValidation: metav1.FieldValidationStrict})
		if err != nil || object.GetKind() != "CustomResourceDefinition" {
			return err
		}
		return s.awaitDefinition(ctx, object)
	})
}

// ApplyFile applies a file of the source tree, given from its root, such as manifests/install.yaml.
func (s *Server) ApplyFile(ctx context.Context, name string) error {
	manifest, err := os.ReadFile(s.Checkout(name))
	if err != nil {
		return err
	}
	return s.Apply(ctx, string(manifest))
}

// Delete deletes those objects of a manifest that exist. It does not wait for finalizers.
func (s *Server) Delete(ctx context.Context, manifest string) error {
	return s.eachObject(ctx, manifest, func(client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
		if err := client.Delete(ctx, object.GetName(), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	})
}

func (s *Server) eachObject(ctx context.Context, manifest string, do func(dynamic.ResourceInterface, *unstructured.Unstructured) error) error {
	documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		var object *unstructured.Unstructured
		switch err := documents.Decode(&object); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("read manifest: %w", err)
		case object == nil: // a document of comments
			continue
		}
		client, err := s.clientFor(ctx, object.GroupVersionKind(), object.GetNamespace())
		if err == nil {
			err = do(client, object)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}

// clientFor asks discovery every time, because tests add and remove definitions.
func (s *Server) clientFor(ctx context.Context, kind schema.GroupVersionKind, namespace string) (dynamic.ResourceInterface, error) {
	root := "/apis"
	if kind.Group == "" {
		root = "/api"
	}
	var served metav1.APIResourceList
	if err := s.Client.Discovery().RESTClient().Get().AbsPath(path.Join(root, kind.Group, kind.Version)).Do(ctx).Into(&served); err != nil {
		return nil, fmt.Errorf("discover %s: %w", kind.GroupVersion(), err)
	}
	for _, resource := range served.APIResources {
		if resource.Kind != kind.Kind || strings.Contains(resource.Name, "/") {
			continue
		}
		client := s.Dynamic.Resource(kind.GroupVersion().WithResource(resource.Name))
		if resource.Namespaced {
			return client.Namespace(cmp.Or(namespace, metav1.NamespaceDefault)), nil
		}
		return client, nil
	}
	return nil, fmt.Errorf("%s serves no such kind", kind.GroupVersion())
}

func (s *Server) awaitDefinition(ctx context.Context, crd *unstructured.Unstructured) error {
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	return expect.Wait(ctx, kind+" to be served", func(ctx context.Context) error {
		var versions metav1.APIGroup
		if err := s.Client.Discovery().RESTClient().Get().AbsPath("/apis", group).Do(ctx).Into(&versions); err != nil {
			return err
		}
		client, err := s.clientFor(ctx, schema.GroupVersionKind{Group: group, Version: versions.PreferredVersion.Version, Kind: kind}, "")
		if err != nil {
			return err
		}
		_, err = client.List(ctx, metav1.ListOptions{Limit: 1})
		return err
	})
}
