version: v2
clean: true
plugins:
  - local: node_modules/.bin/protoc-gen-ts_proto
    out: src/gen
    strategy: all
    opt:
      - outputServices=generic-definitions
      - esModuleInterop=true
      - importSuffix=.js
      - env=node
      - stringEnums=true
      - enumsAsLiterals=true
      - removeEnumPrefix=true
      - unrecognizedEnum=true
      - useExactTypes=false
      - annotateFilesWithVersion=false
      - outputJsonMethods=false
