package main

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

// An idCodec hides snowflake ids, from which others could be guessed. An id and
// eight zero bytes are one AES block, so a made-up one passes once in 2^64 tries.
type idCodec struct{ cipher.Block }

func newIDCodec(secret string) idCodec {
	key := sha256.Sum256([]byte(secret))
	block, _ := aes.NewCipher(key[:]) // fails only for a key of the wrong size
	return idCodec{block}
}

func (c idCodec) show(id int64) string {
	block := binary.BigEndian.AppendUint64(make([]byte, 8), uint64(id))
	c.Encrypt(block, block)
	return hex.EncodeToString(block)
}

func (c idCodec) read(shown string) (id int64, ok bool) {
	block, err := hex.DecodeString(shown)
	if err != nil || len(block) != aes.BlockSize {
		return 0, false
	}
	c.Decrypt(block, block)
	return int64(binary.BigEndian.Uint64(block[8:])), binary.BigEndian.Uint64(block) == 0
}
