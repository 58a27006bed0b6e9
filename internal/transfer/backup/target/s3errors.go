package target

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/minio/minio-go/v7"
)

// serverSaid reports whether err is an S3 error document with the code. The client makes codes up for other replies,
// such as NoSuchKey for the 404 page of a proxy that has lost its server.
func serverSaid(err error, code string) bool {
	reply := minio.ToErrorResponse(err)
	return reply.XMLName.Local == "Error" && reply.Code == code
}

// failure describes err, and wraps nothing: an EOF from the network, or a token file that is missing, must not pass
// for a fact about the backup.
func (b *bucket) failure(action, key string, err error) error {
	if err == nil {
		return nil
	}
	reason := err.Error()
	switch reply := minio.ToErrorResponse(err); {
	case reply.XMLName.Local == "Error":
		reason = reply.Code + ": " + reason
		if reply.Region != "" && (reply.Code == "PermanentRedirect" || reply.Code == minio.AuthorizationHeaderMalformed) {
			reason += " (set region=" + reply.Region + " in the backup URL)"
		}
	case reply.StatusCode >= 300:
		reason = fmt.Sprintf("the endpoint answered with HTTP status %d, and no S3 error", reply.StatusCode)
	}
	return storeError(fmt.Sprintf("%s s3://%s/%s: %s", action, b.name, key, reason))
}

type storeError string

func (e storeError) Error() string { return string(e) }

// Unreadable reports whether an error is of the disk or the object store, and says nothing of a file's content.
func Unreadable(err error) bool {
	_, ofDisk := errors.AsType[*fs.PathError](err)
	_, ofStore := errors.AsType[storeError](err)
	return ofDisk || ofStore
}
