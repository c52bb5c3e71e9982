package keys

import (
	"strconv"
	"strings"
	"sync"
)

// Slots is the number of hash slots in a Redis Cluster.
const Slots = 16384

// Slot returns the Cluster hash slot of a key or a sharded channel.
func Slot(key string) int {
	hashed, _ := hashedPart(key)
	var crc uint16
	for i := range len(hashed) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^hashed[i]]
	}
	return int(crc % Slots)
}

// hashedPart returns the text that Redis hashes, and whether it is a hash tag.
func hashedPart(key string) (hashed string, tagged bool) {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			return tag, true
		}
	}
	return key, false
}

// Tag returns a short hash tag, braces included, that falls in the given slot.
func Tag(slot int) string {
	if slot == 0 {
		return "{1bz}" // spares a single server's clients the table
	}
	return slotTags()[slot]
}

var slotTags = sync.OnceValue(func() *[Slots]string {
	var tags [Slots]string
	for n, missing := int64(0), Slots; missing > 0; n++ {
		text := strconv.FormatInt(n, 36)
		if slot := Slot(text); tags[slot] == "" {
			tags[slot] = "{" + text + "}"
			missing--
		}
	}
	return &tags
})

// crcTable is for CRC-16/XMODEM, which the Cluster specification prescribes.
var crcTable = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
		table[i] = crc
	}
	return table
}()
