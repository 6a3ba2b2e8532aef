//! The rest of what HIP 6 and 7 export. A program that has these still starts, and is told by name
//! if it calls one.

use std::fmt::Display;

use crate::status::{Status, call, report};

#[cold]
pub fn refuse(what: impl Display) -> Status {
    report(format_args!("{what} is not supported"));
    Status::NOT_SUPPORTED
}

macro_rules! refuse {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Status {
            call(|| Err(refuse(stringify!($name))))
        }
    )*};
}

refuse! {
    _Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_
    __hipGetPCH __hipRegisterSurface __hipRegisterTexture hipArray3DCreate hipArray3DGetDescriptor
    hipArrayCreate hipArrayDestroy hipArrayGetDescriptor hipArrayGetInfo hipBindTexture
    hipBindTexture2D hipBindTextureToArray hipBindTextureToMipmappedArray hipChooseDevice
    hipChooseDeviceR0000 hipChooseDeviceR0600 hipConfigureCall hipCreateChannelDesc
    hipCreateSurfaceObject hipCreateTextureObject hipCtxCreate hipCtxDestroy hipCtxDisablePeerAccess
    hipCtxEnablePeerAccess hipCtxGetApiVersion hipCtxGetCacheConfig hipCtxGetCurrent hipCtxGetDevice
    hipCtxGetFlags hipCtxGetSharedMemConfig hipCtxPopCurrent hipCtxPushCurrent hipCtxSetCacheConfig
    hipCtxSetCurrent hipCtxSetSharedMemConfig hipCtxSynchronize hipDestroyExternalMemory
    hipDestroyExternalSemaphore hipDestroySurfaceObject hipDestroyTextureObject
    hipDeviceCanAccessPeer hipDeviceComputeCapability hipDeviceDisablePeerAccess
    hipDeviceEnablePeerAccess hipDeviceGet hipDeviceGetByPCIBusId hipDeviceGetCacheConfig
    hipDeviceGetGraphMemAttribute hipDeviceGetLimit hipDeviceGetMemPool hipDeviceGetName
    hipDeviceGetP2PAttribute hipDeviceGetSharedMemConfig hipDeviceGetStreamPriorityRange
    hipDeviceGetTexture1DLinearMaxWidth hipDeviceGetUuid hipDeviceGraphMemTrim
    hipDevicePrimaryCtxGetState hipDevicePrimaryCtxRelease hipDevicePrimaryCtxReset
    hipDevicePrimaryCtxRetain hipDevicePrimaryCtxSetFlags hipDeviceSetCacheConfig
    hipDeviceSetGraphMemAttribute hipDeviceSetLimit hipDeviceSetMemPool hipDeviceSetSharedMemConfig
    hipDeviceTotalMem hipDrvGetErrorName hipDrvGetErrorString hipDrvGraphAddMemFreeNode
    hipDrvGraphAddMemcpyNode hipDrvGraphAddMemsetNode hipDrvGraphExecMemcpyNodeSetParams
    hipDrvGraphExecMemsetNodeSetParams hipDrvGraphMemcpyNodeGetParams hipDrvGraphMemcpyNodeSetParams
    hipDrvMemcpy2DUnaligned hipDrvMemcpy3D hipDrvMemcpy3DAsync hipDrvPointerGetAttributes
    hipEventRecordWithFlags hipEventRecord_spt hipExtGetLinkTypeAndHopCount hipExtLaunchKernel
    hipExtLaunchMultiKernelMultiDevice hipExtMallocWithFlags hipExtStreamCreateWithCUMask
    hipExtStreamGetCUMask hipExternalMemoryGetMappedBuffer hipFreeArray hipFreeMipmappedArray
    hipFuncGetAttributes hipFuncSetCacheConfig hipFuncSetSharedMemConfig hipGLGetDevices
    hipGetChannelDesc hipGetDeviceFlags hipGetDeviceProperties hipGetDevicePropertiesR0000
    hipGetDriverEntryPoint hipGetDriverEntryPoint_spt hipGetFuncBySymbol hipGetMipmappedArrayLevel
    hipGetSymbolSize hipGetTextureAlignmentOffset hipGetTextureObjectResourceDesc
    hipGetTextureObjectResourceViewDesc hipGetTextureObjectTextureDesc hipGetTextureReference
    hipGraphAddBatchMemOpNode hipGraphAddChildGraphNode hipGraphAddDependencies hipGraphAddEmptyNode
    hipGraphAddEventRecordNode hipGraphAddEventWaitNode hipGraphAddExternalSemaphoresSignalNode
    hipGraphAddExternalSemaphoresWaitNode hipGraphAddHostNode hipGraphAddMemAllocNode
    hipGraphAddMemFreeNode hipGraphAddMemcpyNode hipGraphAddMemcpyNodeFromSymbol
    hipGraphAddMemcpyNodeToSymbol hipGraphAddMemsetNode hipGraphAddNode
    hipGraphBatchMemOpNodeGetParams hipGraphBatchMemOpNodeSetParams hipGraphChildGraphNodeGetGraph
    hipGraphClone hipGraphDebugDotPrint hipGraphDestroyNode hipGraphEventRecordNodeGetEvent
    hipGraphEventRecordNodeSetEvent hipGraphEventWaitNodeGetEvent hipGraphEventWaitNodeSetEvent
    hipGraphExecBatchMemOpNodeSetParams hipGraphExecChildGraphNodeSetParams
    hipGraphExecEventRecordNodeSetEvent hipGraphExecEventWaitNodeSetEvent
    hipGraphExecExternalSemaphoresSignalNodeSetParams
    hipGraphExecExternalSemaphoresWaitNodeSetParams hipGraphExecGetFlags
    hipGraphExecHostNodeSetParams hipGraphExecMemcpyNodeSetParams hipGraphExecMemcpyNodeSetParams1D
    hipGraphExecMemcpyNodeSetParamsFromSymbol hipGraphExecMemcpyNodeSetParamsToSymbol
    hipGraphExecMemsetNodeSetParams hipGraphExecNodeSetParams hipGraphExecUpdate
    hipGraphExternalSemaphoresSignalNodeGetParams hipGraphExternalSemaphoresSignalNodeSetParams
    hipGraphExternalSemaphoresWaitNodeGetParams hipGraphExternalSemaphoresWaitNodeSetParams
    hipGraphGetEdges hipGraphGetRootNodes hipGraphHostNodeGetParams hipGraphHostNodeSetParams
    hipGraphInstantiateWithParams hipGraphKernelNodeCopyAttributes hipGraphKernelNodeGetAttribute
    hipGraphKernelNodeGetParams hipGraphKernelNodeSetAttribute hipGraphKernelNodeSetParams
    hipGraphLaunch_spt hipGraphMemAllocNodeGetParams hipGraphMemFreeNodeGetParams
    hipGraphMemcpyNodeGetParams hipGraphMemcpyNodeSetParams hipGraphMemcpyNodeSetParams1D
    hipGraphMemcpyNodeSetParamsFromSymbol hipGraphMemcpyNodeSetParamsToSymbol
    hipGraphMemsetNodeGetParams hipGraphMemsetNodeSetParams hipGraphNodeFindInClone
    hipGraphNodeGetDependencies hipGraphNodeGetDependentNodes hipGraphNodeGetEnabled
    hipGraphNodeSetEnabled hipGraphNodeSetParams hipGraphReleaseUserObject
    hipGraphRemoveDependencies hipGraphRetainUserObject hipGraphicsGLRegisterBuffer
    hipGraphicsGLRegisterImage hipGraphicsMapResources hipGraphicsResourceGetMappedPointer
    hipGraphicsSubResourceGetMappedArray hipGraphicsUnmapResources hipGraphicsUnregisterResource
    hipHccModuleLaunchKernel hipHostAlloc hipHostGetFlags hipHostRegister hipHostUnregister
    hipImportExternalMemory hipImportExternalSemaphore hipIpcCloseMemHandle hipIpcGetEventHandle
    hipIpcGetMemHandle hipIpcOpenEventHandle hipIpcOpenMemHandle hipKernelGetLibrary
    hipKernelGetName hipLaunchByPtr hipLaunchCooperativeKernel hipLaunchCooperativeKernelMultiDevice
    hipLaunchCooperativeKernel_spt hipLaunchHostFunc_spt hipLaunchKernelExC hipLaunchKernel_spt
    hipLibraryEnumerateKernels hipLibraryGetKernel hipLibraryGetKernelCount hipLibraryLoadData
    hipLibraryLoadFromFile hipLibraryUnload hipLinkAddData hipLinkAddFile hipLinkComplete
    hipLinkCreate hipLinkDestroy hipMalloc3D hipMalloc3DArray hipMallocArray hipMallocFromPoolAsync
    hipMallocHost hipMallocMipmappedArray hipMallocPitch hipMemAddressFree hipMemAddressReserve
    hipMemAdvise hipMemAdvise_v2 hipMemAllocHost hipMemAllocPitch hipMemCreate
    hipMemExportToShareableHandle hipMemGetAccess hipMemGetAddressRange
    hipMemGetAllocationGranularity hipMemGetAllocationPropertiesFromHandle
    hipMemGetHandleForAddressRange hipMemImportFromShareableHandle hipMemMap hipMemMapArrayAsync
    hipMemPoolCreate hipMemPoolDestroy hipMemPoolExportPointer hipMemPoolExportToShareableHandle
    hipMemPoolGetAccess hipMemPoolGetAttribute hipMemPoolImportFromShareableHandle
    hipMemPoolImportPointer hipMemPoolSetAccess hipMemPrefetchAsync hipMemPrefetchAsync_v2
    hipMemPtrGetInfo hipMemRangeGetAttribute hipMemRangeGetAttributes hipMemRelease
    hipMemRetainAllocationHandle hipMemSetAccess hipMemUnmap hipMemcpy2DArrayToArray
    hipMemcpy2DAsync_spt hipMemcpy2DFromArray hipMemcpy2DFromArrayAsync
    hipMemcpy2DFromArrayAsync_spt hipMemcpy2DFromArray_spt hipMemcpy2DToArray
    hipMemcpy2DToArrayAsync hipMemcpy2DToArrayAsync_spt hipMemcpy2DToArray_spt hipMemcpy2D_spt
    hipMemcpy3D hipMemcpy3DAsync hipMemcpy3DAsync_spt hipMemcpy3DBatchAsync hipMemcpy3DPeer
    hipMemcpy3DPeerAsync hipMemcpy3D_spt hipMemcpyAsync_spt hipMemcpyAtoA hipMemcpyAtoD
    hipMemcpyAtoH hipMemcpyAtoHAsync hipMemcpyBatchAsync hipMemcpyDtoA hipMemcpyFromArray
    hipMemcpyFromArray_spt hipMemcpyFromSymbolAsync hipMemcpyFromSymbolAsync_spt
    hipMemcpyFromSymbol_spt hipMemcpyHtoA hipMemcpyHtoAAsync hipMemcpyParam2D hipMemcpyParam2DAsync
    hipMemcpyPeer hipMemcpyToArray hipMemcpyToSymbolAsync hipMemcpyToSymbolAsync_spt
    hipMemcpyToSymbol_spt hipMemcpy_spt hipMemset2D hipMemset2DAsync hipMemset2DAsync_spt
    hipMemset2D_spt hipMemset3D hipMemset3DAsync hipMemset3DAsync_spt hipMemset3D_spt
    hipMemsetAsync_spt hipMemsetD16 hipMemsetD16Async hipMemsetD2D16 hipMemsetD2D16Async
    hipMemsetD2D32 hipMemsetD2D32Async hipMemsetD2D8 hipMemsetD2D8Async hipMemsetD32
    hipMemsetD32Async hipMemsetD8 hipMemsetD8Async hipMemset_spt hipMipmappedArrayCreate
    hipMipmappedArrayDestroy hipMipmappedArrayGetLevel hipModuleGetFunctionCount hipModuleGetTexRef
    hipModuleLaunchCooperativeKernelMultiDevice hipModuleLoadFatBinary
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    hipModuleOccupancyMaxPotentialBlockSize hipModuleOccupancyMaxPotentialBlockSizeWithFlags
    hipOccupancyAvailableDynamicSMemPerBlock hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    hipPointerSetAttribute hipProfilerStart hipProfilerStop hipRegisterTracerCallback
    hipSetValidDevices hipSetupArgument hipSignalExternalSemaphoresAsync hipStreamAddCallback
    hipStreamAddCallback_spt hipStreamAttachMemAsync hipStreamBatchMemOp
    hipStreamBeginCaptureToGraph hipStreamBeginCapture_spt hipStreamCopyAttributes
    hipStreamCreateWithPriority hipStreamEndCapture_spt hipStreamGetAttribute
    hipStreamGetCaptureInfo hipStreamGetCaptureInfo_spt hipStreamGetCaptureInfo_v2
    hipStreamGetCaptureInfo_v2_spt hipStreamGetDevice hipStreamGetFlags_spt hipStreamGetId
    hipStreamGetPriority hipStreamGetPriority_spt hipStreamIsCapturing_spt hipStreamQuery_spt
    hipStreamSetAttribute hipStreamSynchronize_spt hipStreamUpdateCaptureDependencies
    hipStreamWaitEvent_spt hipStreamWaitValue32 hipStreamWaitValue64 hipStreamWriteValue32
    hipStreamWriteValue64 hipTexObjectCreate hipTexObjectDestroy hipTexObjectGetResourceDesc
    hipTexObjectGetResourceViewDesc hipTexObjectGetTextureDesc hipTexRefGetAddress
    hipTexRefGetAddressMode hipTexRefGetArray hipTexRefGetBorderColor hipTexRefGetFilterMode
    hipTexRefGetFlags hipTexRefGetFormat hipTexRefGetMaxAnisotropy hipTexRefGetMipMappedArray
    hipTexRefGetMipmapFilterMode hipTexRefGetMipmapLevelBias hipTexRefGetMipmapLevelClamp
    hipTexRefSetAddress hipTexRefSetAddress2D hipTexRefSetAddressMode hipTexRefSetArray
    hipTexRefSetBorderColor hipTexRefSetFilterMode hipTexRefSetFlags hipTexRefSetFormat
    hipTexRefSetMaxAnisotropy hipTexRefSetMipmapFilterMode hipTexRefSetMipmapLevelBias
    hipTexRefSetMipmapLevelClamp hipTexRefSetMipmappedArray hipThreadExchangeStreamCaptureMode
    hipUnbindTexture hipUserObjectCreate hipUserObjectRelease hipUserObjectRetain
    hipWaitExternalSemaphoresAsync
}

/// These return a name, so the refusal must be one too.
macro_rules! refuse_name {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> *const std::ffi::c_char {
            refuse(stringify!($name)).words().0.as_ptr()
        }
    )*};
}

refuse_name! { hipApiName hipGetCmdName hipKernelNameRef hipKernelNameRefByPtr }
