package cli

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// fieldManager owns the annotations that the plugin sets. The default would be kubectl-mooring,
// and at each reconcile Flux drops the fields of every manager whose name starts with "kubectl".
const fieldManager = "mooring-cli"

// annotationPatch returns a merge patch that sets an annotation, or removes it if value is nil.
func annotationPatch(key string, value *string) []byte {
	patch, _ := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"annotations": {key: value}}}) // strings always encode
	return patch
}

func (s *session) annotateSite(ctx context.Context, name, key string, value *string) error {
	config, err := s.restConfig()
	if err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	_, err = client.Resource(v1alpha1.SiteResource).Patch(ctx, name, types.MergePatchType, annotationPatch(key, value), metav1.PatchOptions{FieldManager: fieldManager})
	return err
}
